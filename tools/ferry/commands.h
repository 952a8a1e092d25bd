/* SPDX-License-Identifier: MIT */
/* The subcommands and the cases of `ferry bench`, each as struct command describes. */
#ifndef FERRY_TOOL_COMMANDS_H
#define FERRY_TOOL_COMMANDS_H

int bench_main(int argc, char **argv);

#endif
