# Built by plain "make", since tests/run needs them without "make check".
noinst_PROGRAMS += tests/tools/file-op tests/tools/io-model tests/tools/notify-sink
tests_tools_file_op_LDADD =
tests_tools_io_model_LDADD =
tests_tools_notify_sink_LDADD =

EXTRA_DIST += tests/run tests/data tests/lab tests/lib tests/native scripts
