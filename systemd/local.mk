nodist_systemdsystemunit_DATA = systemd/nvmf-fused.service systemd/nvmf-fused-cleanup.service
nodist_pkglibexec_SCRIPTS = systemd/cleanup
nodist_udevrules_DATA = systemd/59-nvmf-fused.rules systemd/59-nvmf-fused-ublk.rules
man_MANS = man/nvmf-fused.8

filled_in = $(nodist_systemdsystemunit_DATA) $(nodist_pkglibexec_SCRIPTS) $(nodist_udevrules_DATA) \
	$(man_MANS)
CLEANFILES += $(filled_in)
EXTRA_DIST += $(filled_in:=.in) rpm/nvmf-fused.spec tests/packages
EXTRA_DIST += debian/changelog debian/control debian/copyright debian/dirs debian/postinst \
	debian/postrm debian/prerm debian/rules debian/source/format

$(filled_in): Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && \
		$(SED) -e 's|[@]sbindir[@]|$(sbindir)|g' -e 's|[@]sysconfdir[@]|$(sysconfdir)|g' \
			-e 's|[@]pkglibexecdir[@]|$(pkglibexecdir)|g' $(srcdir)/$@.in >$@.new && \
		mv $@.new $@

systemd/nvmf-fused.service: systemd/nvmf-fused.service.in
systemd/nvmf-fused-cleanup.service: systemd/nvmf-fused-cleanup.service.in
systemd/cleanup: systemd/cleanup.in
systemd/59-nvmf-fused.rules: systemd/59-nvmf-fused.rules.in
systemd/59-nvmf-fused-ublk.rules: systemd/59-nvmf-fused-ublk.rules.in
man/nvmf-fused.8: man/nvmf-fused.8.in
