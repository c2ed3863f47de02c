// SPDX-License-Identifier: GPL-2.0
#include <stdio.h>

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
