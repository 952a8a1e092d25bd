# SPDX-License-Identifier: MIT
"""python -m ferry: says what this build of the package can do."""

import ferry

NO_CUDA = "no; install the package again, with FERRY_CUDA=1 in the environment"
NO_RDMA = "no; install libibverbs-dev and libnl-route-3-dev, and then the package again"

print(f"ferry {ferry.__version__}")
print("CUDA:", "yes" if ferry.WITH_CUDA else NO_CUDA)
print("RDMA:", "yes" if ferry.WITH_RDMA else NO_RDMA)
