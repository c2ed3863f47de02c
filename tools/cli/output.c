// SPDX-License-Identifier: GPL-2.0
#include <stdio.h>
#include <unistd.h>

#include "daemon/text.h"
#include "tools/cli/cli.h"

void cli_json_add_text(json_object *object, const char *key, const char *text)
{
	/* JSON can carry any valid text exactly, and nothing else. */
	g_autofree char *safe = g_utf8_validate(text, -1, NULL) ?
					g_strdup(text) :
					hmd_printable(text);

	json_object_object_add(object, key, json_object_new_string(safe));
}

void cli_json_print(json_object *value)
{
	puts(json_object_to_json_string_ext(
		value, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
			       JSON_C_TO_STRING_NOSLASHESCAPE));
}

void cli_progress(const char *name, uint64_t done, uint64_t total)
{
	g_autofree char *text = NULL;

	if (!isatty(STDERR_FILENO))
		return;
	fputs("\r\033[K", stderr);
	if (done >= total)
		return;
	text = hmd_printable(name);
	fprintf(stderr, "%3u%% %.70s", (unsigned int)(100 * done / total),
		text);
}
