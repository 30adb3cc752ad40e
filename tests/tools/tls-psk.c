/* Prints the identity and the TLS key that a configured key leads to, for a TLS server's use. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>

#include "base/text.h"
#include "transport/tcp/psk.h"

int main(int argc, char **argv)
{
	struct nexus_config nexus = {0};
	struct secret secret;
	struct psk psk;
	char hex[2 * PSK_MAX_LENGTH + 1];
	const char *why;
	bool compat = argc == 6 && strcmp(argv[5], "compat") == 0;

	if (argc != 5 + compat || strlen(argv[2]) >= CONFIG_NQN_SIZE ||
	    strlen(argv[3]) >= CONFIG_NQN_SIZE ||
	    (strcmp(argv[4], "0") != 0 && strcmp(argv[4], "1") != 0)) {
		fputs("usage: tls-psk KEY HOSTNQN NQN 0|1 [compat]\n"
		      "Prints the PSK identity of that version, then the TLS key in hex.\n"
		      "For test keys only: other users can see a command line.\n",
		      stderr);
		return EX_USAGE;
	}
	text_copy(nexus.hostnqn, sizeof(nexus.hostnqn), argv[2]);
	text_copy(nexus.nqn, sizeof(nexus.nqn), argv[3]);
	if (secret_parse_tls(&secret, argv[1], &why) ||
	    psk_derive(&psk, &secret, &nexus, argv[4][0] - '0', compat, &why)) {
		fprintf(stderr, "tls-psk: cannot use the key: %s\n", why);
		return EXIT_FAILURE;
	}
	text_hex(hex, psk.key, psk.length);
	printf("%s\n%s\n", psk.identity, hex);
	return fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
