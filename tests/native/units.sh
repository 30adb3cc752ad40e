# shellcheck shell=bash
# The units as systemd reads them. tests/lab/systemd/ runs them.

test_systemd_accepts_the_units() {
	command -v systemd-analyze >/dev/null || skip "needs systemd-analyze"
	# The programs are not installed, and systemd wants to see them.
	sed -E 's|^(Exec[A-Za-z]+=)/[^ ]*|\1/bin/true|' "$BUILD/systemd/nvmf-fused.service" \
		>nvmf-fused.service
	sed -E 's|^(Exec[A-Za-z]+=)/[^ ]*|\1/bin/true|' "$BUILD/systemd/nvmf-fused-cleanup.service" \
		>nvmf-fused-cleanup.service
	systemd-analyze verify --man=no ./*.service >complaints 2>&1 || fail "$(<complaints)"
	not grep nvmf-fused complaints
}
