#include "config/syntax.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "config/keys.h"

#define DIGITS "0123456789"
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS "_-"
#define CURLY_QUOTES "curly quotes, as word processors make them; use straight double quotes (\")"

enum expecting {
	EXPECT_KEY,
	EXPECT_EQUALS,
	EXPECT_VALUE,
	EXPECT_ITEM,
	EXPECT_COMMA
};

/* An open bracket. brackets[0] stands for the file itself, and has no opener or closer. */
struct bracket {
	char opener, closer;
	unsigned line, items;
	char *comma;           /* in the output, after the latest item of a list */
	const struct key *key; /* the latest key at this depth; NULL if unknown */
	unsigned first_line[KEY_COUNT];
};

/* The scanner's messages never quote the input, since any part of it may be a secret. */
struct scanner {
	const char *in;
	char *out;
	struct config_location location;
	struct config_error *error;
	enum expecting expecting;
	unsigned key_line;
	struct bracket *top, brackets[SYNTAX_MAX_DEPTH + 1];
};

#define reject(scanner, ...) config_fail((scanner)->error, &(scanner)->location, __VA_ARGS__)

static void copy(struct scanner *scanner, size_t length)
{
	scanner->out = mempcpy(scanner->out, scanner->in, length);
	scanner->in += length;
}

static bool in_list(const struct scanner *scanner)
{
	return scanner->top->opener == '(' || scanner->top->opener == '[';
}

static const char *key_name(const struct scanner *scanner)
{
	return scanner->top->key ? scanner->top->key->name : "this key";
}

/* For a key without '=' or without a value. The mistake is on the key's line. */
static int reject_incomplete(struct scanner *scanner)
{
	scanner->location.line = scanner->key_line;
	if (scanner->expecting == EXPECT_VALUE)
		return reject(scanner, "%s has no value", key_name(scanner));
	if (scanner->top->key)
		return reject(scanner, "'=' is missing after %s", key_name(scanner));
	return reject(
		scanner,
		"expected key = value; a comment starts with #, and text needs double quotes");
}

static bool is_curly_double(const char *at)
{
	return !strncmp(at, "\xe2\x80", 2) && at[2] && strchr("\x9c\x9d\x9e\x9f", at[2]);
}

/* Curly double or single quotes, in UTF-8 or Windows-1252, or guillemets. */
static bool is_curly(const char *at)
{
	return is_curly_double(at) || (*at && strchr("\x84\x91\x92\x93\x94", *at)) ||
	       (!strncmp(at, "\xe2\x80", 2) && at[2] && strchr("\x98\x99\x9a", at[2])) ||
	       !strncmp(at, "\xc2\xab", 2) || !strncmp(at, "\xc2\xbb", 2);
}

static bool starts_comment(const char *at)
{
	return *at == '#' || (at[0] == '/' && (at[1] == '/' || at[1] == '*'));
}

/* Drops white space or a comment, but keeps its line ends so that line numbers stay right. */
static void skip(struct scanner *scanner, size_t length)
{
	for (; length; length--, scanner->in++) {
		if (*scanner->in == '\n' || (*scanner->in == '\r' && scanner->in[1] != '\n')) {
			*scanner->out++ = '\n';
			scanner->location.line++;
		}
	}
}

static int skip_space(struct scanner *scanner)
{
	for (;;) {
		const char *at = scanner->in;

		if (space_length(at)) {
			skip(scanner, space_length(at));
		} else if (!strncmp(at, "/*", 2)) {
			const char *end = strstr(at + 2, "*/");

			if (!end)
				return reject(scanner,
					      "this comment is never closed: */ is missing");
			skip(scanner, end + 2 - at);
		} else if (starts_comment(at)) {
			skip(scanner, strcspn(at, "\r\n"));
		} else {
			return 0;
		}
	}
}

static int count_item(struct scanner *scanner)
{
	if (++scanner->top->items > SYNTAX_MAX_ITEMS)
		return reject(scanner, "too many entries: the limit for one list or group is %d",
			      SYNTAX_MAX_ITEMS);
	return 0;
}

static void end_value(struct scanner *scanner)
{
	scanner->expecting = in_list(scanner) ? EXPECT_COMMA : EXPECT_KEY;
	scanner->top->comma = scanner->out;
	*scanner->out++ = in_list(scanner) ? ',' : ';';
}

static int open_bracket(struct scanner *scanner)
{
	char opener = *scanner->in++;
	const struct key *key = scanner->top->key;

	if (scanner->top == &scanner->brackets[SYNTAX_MAX_DEPTH])
		return reject(scanner, "brackets are nested too deeply: the limit is %d",
			      SYNTAX_MAX_DEPTH);
	*++scanner->top = (struct bracket){
		.opener = opener,
		.closer = strchr("{}()[]", opener)[1],
		.line = scanner->location.line,
		.key = opener == '{' ? NULL : key,
	};
	*scanner->out++ = opener == '{' ? '{' : '(';
	scanner->expecting = opener == '{' ? EXPECT_KEY : EXPECT_ITEM;
	return 0;
}

static int close_bracket(struct scanner *scanner)
{
	const struct bracket *top = scanner->top;
	char closer = *scanner->in++;

	if (!top->opener)
		return reject(scanner,
			      "this '%c' closes nothing: an opening bracket is missing, or "
			      "this one is extra",
			      closer);
	if (closer != top->closer)
		return reject(scanner,
			      "missing bracket: found '%c' while the '%c' of line %u still "
			      "needs its '%c'",
			      closer, top->opener, top->line, top->closer);
	/*
	 * The list's ')' replaces its last comma, which libconfig would reject. That also keeps it
	 * on the last item's line: libconfig gives a value the line of the token after it.
	 */
	if (in_list(scanner) && top->items)
		*top->comma = ')';
	else
		*scanner->out++ = closer == '}' ? '}' : ')';
	scanner->top--;
	end_value(scanner);
	return 0;
}

/* Copies the text between one pair of quotes, and adds its unescaped length to *length. */
static int scan_quoted(struct scanner *scanner, size_t *length)
{
	const char *at = scanner->in + 1;

	for (; *at != '"'; at++, (*length)++) {
		if (is_curly_double(at))
			return reject(scanner, CURLY_QUOTES);
		if (!*at || *at == '\n' || *at == '\r')
			return reject(scanner, "a closing double quote is missing on this line");
		if (*at != '\\')
			continue;
		if (!strncasecmp(at, "\\x00", 4))
			return reject(scanner, "a string cannot hold \\x00");
		if (at[1] == 'x' && isxdigit((unsigned char)at[2]) &&
		    isxdigit((unsigned char)at[3]))
			at += 3;
		else if (at[1] && strchr("\\\"nrtf", at[1]))
			at++;
		else
			return reject(scanner,
				      "unknown escape in a string; write a backslash as \\\\");
	}
	copy(scanner, at + 1 - scanner->in);
	if (isalnum((unsigned char)*scanner->in))
		return reject(scanner,
			      "text follows a string directly: a double quote or ';' is missing");
	return 0;
}

static int scan_string(struct scanner *scanner)
{
	const struct key *key = scanner->top->key;
	/*
	 * libconfig joins adjacent strings. Allow that only for keys with long values: elsewhere it
	 * would hide a missing comma or key.
	 */
	bool joins =
		!in_list(scanner) && (!key || key->type == TYPE_NQN || key->type == TYPE_SECRET ||
				      key->type == TYPE_FILE_NAME || key->type == TYPE_SECRET_FILE);
	size_t length = 0;
	int result;

	do {
		result = scan_quoted(scanner, &length);
		if (!result && length > SYNTAX_MAX_VALUE)
			result = reject(scanner, "this value is too long: the limit is %d bytes",
					SYNTAX_MAX_VALUE);
		if (!result && joins)
			result = skip_space(scanner);
	} while (!result && joins && *scanner->in == '"');
	end_value(scanner);
	return result;
}

static int reject_unquoted(struct scanner *scanner)
{
	const struct key *key = scanner->top->key;

	return reject(scanner, "unquoted %s: the value of %s needs double quotes around it",
		      key && key->type == TYPE_ADDRESS ? "address" : "text", key_name(scanner));
}

static int scan_word(struct scanner *scanner)
{
	const struct key *key = scanner->top->key;
	const char *word = scanner->in;
	size_t length = 0;

	while (word[length] && !strchr(";,(){}[]\"\\=", word[length]) &&
	       !space_length(word + length) && !starts_comment(word + length))
		length++;

	/* A word before '=' is the next key or, on the key's own line, a part of unquoted text. */
	bool before_equals = word[length + strspn(word + length, " \t")] == '=';

	if (length && before_equals && scanner->location.line == scanner->key_line)
		return reject_unquoted(scanner);
	if ((!length || before_equals) && !in_list(scanner))
		return reject_incomplete(scanner);
	if (!length)
		return reject(scanner, "a value is missing in this list");
	if (before_equals)
		return reject(scanner,
			      "missing bracket: a key in a list needs a '{' before it, or "
			      "the '%c' of line %u needs its '%c'",
			      scanner->top->opener, scanner->top->line, scanner->top->closer);
	if (key && key->type >= TYPE_TEXT && strspn(word, DIGITS) < length)
		return reject_unquoted(scanner);
	if (length > SYNTAX_MAX_VALUE)
		return reject(scanner, "this value is too long: the limit is %d bytes",
			      SYNTAX_MAX_VALUE);
	*scanner->out++ = '"';
	copy(scanner, length);
	*scanner->out++ = '"';
	end_value(scanner);
	return 0;
}

static int scan_value(struct scanner *scanner)
{
	const struct key *key = scanner->top->key;

	if (*scanner->in == '"')
		return scan_string(scanner);
	if (*scanner->in == '[' && key && key->type == TYPE_ADDRESS &&
	    scanner->in[1 + strspn(scanner->in + 1, " ")] != '"')
		return reject_unquoted(scanner);
	if (strchr("{([", *scanner->in))
		return open_bracket(scanner);
	return scan_word(scanner);
}

static int scan_key(struct scanner *scanner)
{
	struct bracket *top = scanner->top;
	size_t length = strspn(scanner->in, NAME_LETTERS);

	if (*scanner->in == ';' || *scanner->in == ',') {
		scanner->in++;
		return 0;
	}
	if (*scanner->in == '@')
		return reject(scanner,
			      "@include is not supported; put further files in the "
			      "configuration's .d directory, with names that end in .conf");
	if (*scanner->in == '{' && top->opener)
		return reject(scanner,
			      "missing bracket: found '{' while the '{' of line %u still "
			      "needs its '}'",
			      top->line);
	if (*scanner->in == '"')
		return reject(
			scanner,
			"expected a key, found a string; keys take no quotes and have one value");
	if (!isalpha((unsigned char)*scanner->in) && top->key &&
	    scanner->key_line == scanner->location.line)
		return reject(scanner,
			      "unexpected text after the value of %s; a list needs [ ] around it, "
			      "and numbers take no separators",
			      key_name(scanner));
	if (!isalpha((unsigned char)*scanner->in))
		return reject(scanner, "expected a key, as in: key = value;");
	if (length > SYNTAX_MAX_VALUE)
		return reject(scanner, "this key is too long: the limit is %d bytes",
			      SYNTAX_MAX_VALUE);
	/* libconfig reads true and false as values even where a key is expected. */
	if (key_words_match("true", scanner->in, length) ||
	    key_words_match("false", scanner->in, length))
		return reject(scanner, "expected a key, found true or false");
	top->key = key_find(scanner->in, length);
	scanner->key_line = scanner->location.line;
	if (top->key) {
		unsigned *first = &top->first_line[top->key - keys];

		if (*first)
			return reject(scanner, "duplicate key: %s is already set on line %u",
				      top->key->name, *first);
		*first = scanner->location.line;
	}
	copy(scanner, length);
	scanner->expecting = EXPECT_EQUALS;
	return count_item(scanner);
}

static int scan_token(struct scanner *scanner)
{
	const struct bracket *top = scanner->top;
	char next = *scanner->in;

	if (is_curly(scanner->in))
		return reject(scanner, CURLY_QUOTES);
	if (next == '\'' || next == '`')
		return reject(scanner,
			      "single quotes do not make a string; use double quotes (\")");
	if (strchr("})]", next) && scanner->expecting != EXPECT_EQUALS &&
	    scanner->expecting != EXPECT_VALUE)
		return close_bracket(scanner);

	switch (scanner->expecting) {
	case EXPECT_KEY:
		return scan_key(scanner);
	case EXPECT_EQUALS:
		if (next != '=' && next != ':')
			return reject_incomplete(scanner);
		copy(scanner, 1);
		scanner->expecting = EXPECT_VALUE;
		return 0;
	case EXPECT_VALUE:
		return scan_value(scanner);
	case EXPECT_ITEM:
		return count_item(scanner) ? -EINVAL : scan_value(scanner);
	default:
		if (next != ',')
			return reject(scanner,
				      "missing comma between entries, or missing bracket: the "
				      "'%c' of line %u needs its '%c'",
				      top->opener, top->line, top->closer);
		scanner->in++;
		scanner->expecting = EXPECT_ITEM;
		return 0;
	}
}

static int scan_end(struct scanner *scanner)
{
	if (scanner->top->opener) {
		scanner->location.line = scanner->top->line;
		return reject(scanner,
			      "missing bracket: the '%c' on this line is never closed by a '%c'",
			      scanner->top->opener, scanner->top->closer);
	}
	return scanner->expecting == EXPECT_KEY ? 0 : reject_incomplete(scanner);
}

int syntax_normalize(struct text_file *normalized, const struct text_file *content,
		     const char *file, struct config_error *error)
{
	struct scanner scanner = {.in = content->text, .location = {file, 1}, .error = error};
	int result;

	/*
	 * The output is at most 4 times as long: a word of one byte gains two quotes and a
	 * separator.
	 */
	*normalized = (struct text_file){.text = calloc(4, content->length + 1)};
	if (!normalized->text)
		return config_fail_no_memory(error);
	scanner.out = normalized->text;
	scanner.top = scanner.brackets;
	result = skip_space(&scanner);
	while (!result && *scanner.in) {
		result = scan_token(&scanner);
		if (!result)
			result = skip_space(&scanner);
	}
	if (!result)
		result = scan_end(&scanner);
	normalized->length = scanner.out - normalized->text;
	if (result)
		text_file_free(normalized);
	return result;
}
