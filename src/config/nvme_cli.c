#include "config/nvme_cli.h"

#include <getopt.h>
#include <string.h>

#define ALIAS(name, id)                                              \
	{                                                            \
		name, NULL, NVME_CLI_ALIAS, id, required_argument, 0 \
	}
#define FLAG(effect, name, letter, has_arg, hint)                                    \
	{                                                                            \
		name, hint, NVME_CLI_##effect, KEY_COUNT, has_arg##_argument, letter \
	}

#define SHARED_QUEUES "each I/O thread has one queue, which it polls, for reads and writes"
#define NO_NBFT "the firmware's boot table is not read"
#define OWN_CONNECTION "no connection of the kernel's is reused"
#define OUTPUT "it concerns nvme-cli's output"
#define LIBRARY "it concerns libnvme"

// clang-format off
const struct nvme_cli_flag nvme_cli_flags[] = {
	ALIAS("kxchap-secret", KEY_DHCHAP_SECRET),
	ALIAS("kxchap-ctrl-secret", KEY_DHCHAP_CTRL_SECRET),

	FLAG(IGNORED, "nr-write-queues", 'W', required, SHARED_QUEUES),
	FLAG(IGNORED, "nr-poll-queues", 'P', required, SHARED_QUEUES),
	FLAG(IGNORED, "duplicate-connect", 'D', no, "a target has one connection on each path"),
	FLAG(IGNORED, "disable-sqflow", 'd', no, "Connect never asks to turn flow control off"),
	FLAG(IGNORED, "persistent", 'p', optional,
	     "the daemon's discovery entries always stay connected, and nvmfctl discover never"),
	FLAG(IGNORED, "force", 0, no, OWN_CONNECTION),
	FLAG(IGNORED, "no-reuse", 0, no, OWN_CONNECTION),
	FLAG(IGNORED, "idempotent", 0, no, OWN_CONNECTION),
	FLAG(IGNORED, "matching", 'm', no, "every listed address is used"),
	FLAG(IGNORED, "context", 0, required, LIBRARY),
	FLAG(IGNORED, "no-nbft", 0, no, NO_NBFT),
	FLAG(IGNORED, "timeout", 0, required, "io_timeout limits a command"),
	FLAG(IGNORED, "no-retries", 0, no, LIBRARY),
	FLAG(IGNORED, "no-ioctl-probing", 0, no, LIBRARY),
	FLAG(IGNORED, "set-options", 0, required, LIBRARY),
	FLAG(IGNORED, "verbose", 'v', no, "the daemon has log_level"),
	FLAG(IGNORED, "quiet", 0, no, "the daemon has log_level"),
	FLAG(IGNORED, "human-readable", 'H', no, OUTPUT),
	FLAG(IGNORED, "output-format", 'o', required, OUTPUT),
	FLAG(IGNORED, "output-format-version", 0, required, OUTPUT),

	FLAG(REFUSED, "config", 'J', required, "nvmfctl import converts nvme-cli's files"),
	FLAG(REFUSED, "dump-config", 'O', no, "nvmfctl discover has --emit-config"),
	FLAG(REFUSED, "raw", 'r', required, "nvmfctl discover has --json"),
	FLAG(REFUSED, "devid-file", 0, required, "a namespace's path follows from its name"),
	FLAG(REFUSED, "dry-run", 0, no, "nvmf-fused has --check"),
	FLAG(REFUSED, "nbft", 0, no, NO_NBFT),
	FLAG(REFUSED, "nbft-path", 0, required, NO_NBFT),

	FLAG(UNSAFE, "keyring", 0, required, "a TLS key comes from tls_key_file"),
	FLAG(UNSAFE, "tls-key-identity", 0, required,
	     "it goes with a derived key, and tls_key_file needs the configured one"),
	FLAG(UNSAFE, "concat", 0, no, "TLS needs a configured key, in tls_key_file"),
};
// clang-format on

const struct nvme_cli_flag *nvme_cli_flag_find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(nvme_cli_flags); i++)
		if (key_words_match(nvme_cli_flags[i].name, name, strlen(name)))
			return &nvme_cli_flags[i];
	return NULL;
}

bool nvme_cli_is_controller(const char *device)
{
	const char *name = device + (strncmp(device, "/dev/", 5) ? 0 : 5);

	return !strncmp(name, "nvme", 4) && name[4] && !name[4 + strspn(name + 4, "0123456789")];
}
