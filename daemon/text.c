// SPDX-License-Identifier: GPL-2.0
#include "daemon/text.h"

#include <glib.h>

char *hmd_printable(const char *raw)
{
	GString *text = g_string_new(NULL);

	while (*raw) {
		gunichar c = g_utf8_get_char_validated(raw, -1);

		if (g_unichar_validate(c) && !g_unichar_iscntrl(c)) {
			g_string_append_unichar(text, c);
			raw = g_utf8_next_char(raw);
		} else {
			g_string_append_printf(text, "\\x%02x", (guchar)*raw++);
		}
	}
	return g_string_free(text, FALSE);
}
