# SPDX-License-Identifier: MIT
"""Ferry in vLLM: the KV connector "FerryConnector", and the weight-transfer back end "ferry".

vLLM finds both through an entry point, and imports each only when it is chosen.
"""

import functools

__all__ = ["register"]


@functools.cache
def register() -> None:
    from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
    from vllm.distributed.weight_transfer import factory

    KVConnectorFactory.register_connector(
        "FerryConnector", f"{__name__}.connector", "FerryConnector"
    )
    factory.WeightTransferEngineFactory.register_engine("ferry", f"{__name__}.weights", "Engine")
    factory.WeightTransferTrainerFactory.register_engine("ferry", f"{__name__}.weights", "Trainer")
