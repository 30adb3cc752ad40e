# shellcheck shell=bash source=tests/data/files.sh
# The cases of files.sh that depend on how the kernel caches a file's size.
. "$TOP/tests/data/files.sh"

for name in $(compgen -A function test_); do
	[[ $name == *_as_the_size || $name == *_preallocates ]] || unset -f "$name"
done
variants 'test_*' "tcp block=512"
