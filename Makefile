# Builds and installs the command, the C library and the libfabric provider. docs/c-api.md has the details.
#
#   make install PREFIX=DIR [DESTDIR=DIR] [LIBDIR=DIR] [PROFILE=dev]
#   make uninstall   with the same variables
#   make check       the C tests
#   make header      writes include/nearwire.h anew from ffi/c/src; `make check-header` fails if that would change it

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
NM ?= nm
OBJCOPY ?= objcopy

# Not `abspath`, which would split a path at its spaces. A shell may leave the ~ of PREFIX=~/dir alone.
absolute = $(shell path='$(1)'; [ "$${path#\~/}" = "$$path" ] || path=$$HOME/$${path#\~/}; realpath -ms -- "$${path:-/}")
prefix := $(call absolute,$(PREFIX))
in_prefix = $(call absolute,$(if $(filter /% ~%,$(firstword $(1))),,$(prefix)/)$(1))
bindir := $(call in_prefix,$(or $(BINDIR),bin))
libdir := $(call in_prefix,$(or $(LIBDIR),lib))
includedir := $(call in_prefix,$(or $(INCLUDEDIR),include))

version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
abi := $(shell sed -n 's/^const ABI: u32 = \(.*\);/\1/p' ffi/c/build.rs)
soname := libnearwire.so.$(abi)
library := $(soname).$(patsubst $(firstword $(subst ., ,$(version))).%,%,$(version))
system_libraries := -lpthread -ldl -lm -lrt -lutil
out := $(CARGO_TARGET_DIR)/$(CARGO_BUILD_TARGET)/$(patsubst dev,debug,$(PROFILE))
provider := $(wildcard ffi/ofi/Cargo.toml)
cbindgen_version := 0.29.4
cbindgen_root := $(CARGO_TARGET_DIR)/tools/cbindgen-$(cbindgen_version)
cbindgen := $(cbindgen_root)/bin/cbindgen --quiet --config ffi/c/cbindgen.toml ffi/c/src/lib.rs

# Installs a template as the file $(2), with its paths quoted by the function $(1).
fill = sed -e 's|@PREFIX@|$(call $(1),$(prefix))|' -e 's|@LIBDIR@|$(call $(1),$(libdir))|' \
	-e 's|@INCLUDEDIR@|$(call $(1),$(includedir))|' -e 's|@VERSION@|$(version)|' -e 's|@SONAME@|$(soname)|' \
	-e 's|@LIBRARY@|$(library)|' -e 's|@SYSTEM_LIBRARIES@|$(system_libraries)|' \
	-e 's|@INCLUDEDIR_FROM_LIBDIR@|$(call for_sed,$(shell realpath -ms --relative-to='$(libdir)' '$(includedir)'))|' \
	ffi/c/install/$(notdir $(2)).in >'$(DESTDIR)$(libdir)/$(2)' && chmod 644 '$(DESTDIR)$(libdir)/$(2)'
for_sed = $(subst &,\&,$(1))
for_pkg_config = $(subst $() ,\\ ,$(call for_sed,$(1)))

.PHONY: all crates install install-built uninstall check header check-header
.DELETE_ON_ERROR:

all: $(out)/libnearwire.a

crates:
	$(CARGO) build --locked --profile $(PROFILE) --target-dir $(CARGO_TARGET_DIR) \
		-p nearwire-cli -p nearwire-c $(if $(provider),-p nearwire-ofi)

$(out)/libnearwire_c.a: crates ;

# Cargo's archive exports all of Rust's runtime, which would clash with any other Rust library in the program.
$(out)/libnearwire.a: $(out)/libnearwire_c.a
	$(LD) --relocatable --gc-sections --force-group-allocation -o $(out)/nearwire.o $< \
		$$($(NM) --dynamic --defined-only $(out)/libnearwire_c.so | sed -n 's/.* T nw_/--undefined=nw_/p')
	$(OBJCOPY) --wildcard --keep-global-symbol='nw_*' --remove-section='.llvm*' $(out)/nearwire.o
	rm -f $@
	$(AR) rcsD $@ $(out)/nearwire.o

install: all
	@$(MAKE) --no-print-directory install-built

# Needs no cargo, so it suits sudo.
install-built:
	install -D -m 755 $(out)/nearwire '$(DESTDIR)$(bindir)/nearwire'
	install -D -m 644 include/nearwire.h '$(DESTDIR)$(includedir)/nearwire.h'
	install -D -m 644 $(out)/libnearwire.a '$(DESTDIR)$(libdir)/libnearwire.a'
	install -D -m 755 $(out)/libnearwire_c.so '$(DESTDIR)$(libdir)/$(library)'
	ln -sf $(library) '$(DESTDIR)$(libdir)/$(soname)'
	ln -sf $(soname) '$(DESTDIR)$(libdir)/libnearwire.so'
	install -d '$(DESTDIR)$(libdir)/pkgconfig' '$(DESTDIR)$(libdir)/cmake/nearwire'
	@$(call fill,for_pkg_config,pkgconfig/nearwire.pc)
	@$(call fill,for_sed,cmake/nearwire/nearwire-config.cmake)
	@$(call fill,for_sed,cmake/nearwire/nearwire-config-version.cmake)
	$(if $(provider),install -D -m 755 $(out)/libnearwire_fi.so '$(DESTDIR)$(libdir)/libfabric/libnearwire-fi.so')

uninstall:
	rm -f '$(DESTDIR)$(bindir)/nearwire' '$(DESTDIR)$(includedir)/nearwire.h'
	for file in libnearwire.a libnearwire.so $(soname) $(library) pkgconfig/nearwire.pc libfabric/libnearwire-fi.so; do \
		rm -f '$(DESTDIR)$(libdir)/'$$file; done
	rm -rf '$(DESTDIR)$(libdir)/cmake/nearwire'

check:
	$(CARGO) test --locked --target-dir $(CARGO_TARGET_DIR) -p nearwire-c --lib --test c

$(cbindgen_root)/bin/cbindgen:
	$(CARGO) install --locked --debug --root $(cbindgen_root) --version $(cbindgen_version) cbindgen

header: $(cbindgen_root)/bin/cbindgen
	$(cbindgen) --output include/nearwire.h

check-header: $(cbindgen_root)/bin/cbindgen
	$(cbindgen) | diff -u include/nearwire.h - || { echo 'include/nearwire.h is stale: run `make header`' >&2; exit 1; }
