#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void text_format(char *out, size_t size, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(out, size, format, arguments);
	va_end(arguments);
}

void text_copy(char *out, size_t size, const char *text)
{
	size_t length = strnlen(text, size - 1);

	memmove(out, text, length);
	out[length] = '\0';
}

static bool is_hidden(uint32_t code)
{
	static const struct {
		uint32_t first, last;
	} ranges[] = {
		{0x0080, 0x009f},   /* controls */
		{0x00ad, 0x00ad},   /* soft hyphen */
		{0x034f, 0x034f},   /* grapheme joiner */
		{0x061c, 0x061c},   /* Arabic letter mark */
		{0x115f, 0x1160},   /* Hangul fillers */
		{0x180b, 0x180f},   /* Mongolian selectors */
		{0x200b, 0x200f},   /* zero width, direction marks */
		{0x2028, 0x202e},   /* line breaks, direction overrides */
		{0x2060, 0x206f},   /* invisible operators, direction isolates */
		{0x3164, 0x3164},   /* Hangul filler */
		{0xfe00, 0xfe0f},   /* variation selectors */
		{0xfeff, 0xfeff},   /* byte-order mark */
		{0xffa0, 0xffa0},   /* Hangul filler */
		{0xfff0, 0xfffb},   /* annotations */
		{0xe0000, 0xe0fff}, /* tags, more selectors */
	};

	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
		if (code >= ranges[i].first && code <= ranges[i].last)
			return true;
	return false;
}

/* The length of the visible character at text, or 0 if there is none. */
static size_t visible_length(const uint8_t *text, size_t left)
{
	static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};

	if (text[0] < 0x80)
		return text[0] >= ' ' && text[0] != 0x7f;
	if (text[0] < 0xc2 || text[0] > 0xf4)
		return 0;

	size_t length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
	uint32_t code = text[0] & (0x7fU >> length);

	if (length > left)
		return 0;
	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3fU);
	}
	if (code < smallest[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
		return 0;
	return is_hidden(code) ? 0 : length;
}

void text_escape(char *out, size_t size, const char *text, size_t length)
{
	size_t used = 0;

	length = strnlen(text, length);
	for (size_t i = 0; i < length;) {
		size_t visible = visible_length((const uint8_t *)text + i, length - i);

		if (used + (visible ? visible : 4) >= size)
			break;
		if (visible) {
			memcpy(out + used, text + i, visible);
			used += visible;
			i += visible;
		} else {
			text_format(out + used, 5, "\\x%02x", (uint8_t)text[i++]);
			used += 4;
		}
	}
	out[used] = '\0';
}

void text_from_field(char *out, size_t size, const char *field, size_t length)
{
	length = strnlen(field, length);
	while (length && field[length - 1] == ' ')
		length--;
	text_escape(out, size, field, length);
}

void text_hex(char *out, const uint8_t *bytes, size_t length)
{
	*out = '\0';
	for (size_t i = 0; i < length; i++)
		text_format(out + 2 * i, 3, "%02x", bytes[i]);
}

void text_uuid(char out[UUID_TEXT_SIZE], const uint8_t uuid[16])
{
	char hex[33];

	text_hex(hex, uuid, 16);
	text_format(out, UUID_TEXT_SIZE, "%.8s-%.4s-%.4s-%.4s-%.12s", hex, hex + 8, hex + 12,
		    hex + 16, hex + 20);
}
