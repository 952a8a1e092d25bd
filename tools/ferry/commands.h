/* SPDX-License-Identifier: MIT */
/* The subcommands and the cases of `ferry bench`, each as struct command describes. */
#ifndef FERRY_TOOL_COMMANDS_H
#define FERRY_TOOL_COMMANDS_H

int send_main(int argc, char **argv);
int recv_main(int argc, char **argv);
int bench_main(int argc, char **argv);
int regions_main(int argc, char **argv);
int doctor_main(int argc, char **argv);
int devices_main(int argc, char **argv);
int link_main(int argc, char **argv);
int stats_main(int argc, char **argv);

/* For the build and the shell, so not in --help. Each describes @ferry and all that is under it. */
struct command_group;
int manual_main(const struct command_group *ferry, int argc, char **argv);
int complete_main(const struct command_group *ferry, int argc, char **argv);

int bench_latency_main(int argc, char **argv);
int bench_bandwidth_main(int argc, char **argv);
int bench_rate_main(int argc, char **argv);
int bench_blocks_main(int argc, char **argv);
int bench_borrow_main(int argc, char **argv);
int bench_gpu_copy_main(int argc, char **argv);
int bench_gpu_launch_main(int argc, char **argv);
int bench_gpu_pool_main(int argc, char **argv);
int bench_gpu_timer_main(int argc, char **argv);

#endif
