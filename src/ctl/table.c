#include "ctl/table.h"

#include <libsmartcols.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "ctl/ctl.h"

/* libsmartcols fails these calls only when it cannot allocate. */
static void require(bool success)
{
	if (!success)
		exit(print_error(CODE_SYSTEM, "out of memory"));
}

void table_start(struct table *table, const char *indent, const char *headings)
{
	*table = (struct table){.scols = scols_new_table(), .indent = indent};
	require(table->scols && scols_table_set_column_separator(table->scols, "  ") == 0);
	/* Never cut a cell to fit the terminal, and do not escape text_escape's output again. */
	scols_table_set_termforce(table->scols, SCOLS_TERMFORCE_NEVER);
	scols_table_enable_noencoding(table->scols, true);
	for (; *headings; indent = "") {
		bool right = *headings == '>';
		int length = (int)strcspn(headings += right, ",");
		char name[64];

		text_format(name, sizeof(name), "%s%.*s", indent, length, headings);
		require(scols_table_new_column(table->scols, name, 0, right ? SCOLS_FL_RIGHT : 0));
		headings += length + (headings[length] == ',');
	}
}

void table_add(struct table *table, const char *format, ...)
{
	char text[4352], cell[4 * sizeof(text)];
	size_t column = table->cell_count++ % scols_table_get_ncols(table->scols);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	text_copy(cell, sizeof(cell), column ? "" : table->indent);
	text_escape(cell + strlen(cell), sizeof(cell) - strlen(cell), *text ? text : "-",
		    sizeof(text));
	if (!column)
		table->row = scols_table_new_line(table->scols, NULL);
	require(table->row && scols_line_set_data(table->row, column, cell) == 0);
}

void table_print(struct table *table)
{
	require(scols_print_table(table->scols) == 0);
	scols_unref_table(table->scols);
}

const char *size_text(char text[SIZE_TEXT_SIZE], uint64_t bytes)
{
	static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
	unsigned unit = 0;

	while (unit + 1 < ARRAY_SIZE(units) && bytes >> 10 * (unit + 1))
		unit++;

	uint64_t one = UINT64_C(1) << 10 * unit;

	text_format(text, SIZE_TEXT_SIZE, "%.*f %s", bytes % one != 0, (double)bytes / (double)one,
		    units[unit]);
	return text;
}
