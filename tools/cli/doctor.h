/* SPDX-License-Identifier: GPL-2.0 */
/* The checks of hugemap doctor. Each appends its finding to @findings. */
#ifndef CLI_DOCTOR_H
#define CLI_DOCTOR_H

#include "tools/cli/cli.h"

enum cli_verdict {
	CLI_OK,
	/* It costs some speed, or could not be checked. */
	CLI_NOTE,
	/* It keeps hugemapfs from mounting, or pages from being huge. */
	CLI_PROBLEM,
};

void cli_find(json_object *findings, const char *check,
	      enum cli_verdict verdict, const char *format, ...)
	__attribute__((format(printf, 4, 5)));

/* Gives the last finding the command that mends it. */
void cli_prescribe(json_object *findings, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* How bad it is to be without the module on this kernel, and what is lost. */
enum cli_verdict cli_without_module(const char **loss);

void cli_check_machine(json_object *findings);

/* @path is a block device, or on any filesystem. */
int cli_check_path(json_object *findings, const char *path);

#endif
