#include "ctl/table.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "base/text.h"
#include "ctl/ctl.h"

void table_start(struct table *table, const char *indent, const char *headings)
{
	*table = (struct table){.indent = indent};
	while (*headings) {
		table->right[table->columns++] = *headings == '>';
		headings += *headings == '>';

		int length = (int)strcspn(headings, ",");

		table_add(table, "%.*s", length, headings);
		headings += length + (headings[length] == ',');
	}
}

void table_add(struct table *table, const char *format, ...)
{
	char text[4352], shown[4 * sizeof(text)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	text_escape(shown, sizeof(shown), *text ? text : "-", sizeof(text));
	if (table->count == table->room) {
		table->room = 2 * table->room + 64;
		table->cells = reallocarray(table->cells, table->room, sizeof(*table->cells));
	}
	if (!table->cells)
		exit(complain("out of memory"));
	table->cells[table->count] = strdup(shown);
	if (!table->cells[table->count++])
		exit(complain("out of memory"));
}

/* The cells are UTF-8 whatever the user's locale is. */
static int width_of(const char *text, locale_t utf8)
{
	locale_t before = uselocale(utf8);
	mbstate_t state = {0};
	int width = 0;

	for (size_t left = strlen(text); left;) {
		wchar_t letter;
		size_t length = mbrtowc(&letter, text, left, &state);
		int columns = length <= left ? wcwidth(letter) : 1;

		length = length <= left ? length : 1;
		width += columns < 0 ? 1 : columns;
		text += length;
		left -= length;
	}
	uselocale(before);
	return width;
}

void table_print(struct table *table)
{
	locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
	int widths[TABLE_COLUMNS] = {0};

	for (size_t i = 0; i < table->count; i++)
		widths[i % table->columns] =
			(int)max_u64(widths[i % table->columns], width_of(table->cells[i], utf8));
	for (size_t i = 0; i < table->count && table->count > table->columns; i++) {
		size_t column = i % table->columns;
		int gap = widths[column] - width_of(table->cells[i], utf8);
		bool last = column + 1 == table->columns, right = table->right[column];

		printf("%s%*s%s%*s%s", column ? "  " : table->indent, right ? gap : 0, "",
		       table->cells[i], right || last ? 0 : gap, "", last ? "\n" : "");
	}
	for (size_t i = 0; i < table->count; i++)
		free(table->cells[i]);
	free(table->cells);
	if (utf8)
		freelocale(utf8);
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
