# shellcheck shell=sh
# Turns a fresh Debian installation into the guest's root. It runs inside it.
umask 022
ln -s python3 /usr/bin/python
rm -f /usr/lib/python3*/EXTERNALLY-MANAGED

# Bytecode that is never checked against its source survives the fixed file times.
python3 -m compileall -f -q --invalidation-mode unchecked-hash /usr/lib/python3*

# The locales that programs most often name. Their sources are larger than they are, and go again.
for locale in en_US en_GB de_DE es_ES fr_FR it_IT pt_BR; do
	localedef --no-archive --inputfile=$locale --charmap=UTF-8 $locale.UTF-8
done
DEBIAN_FRONTEND=noninteractive dpkg --purge locales libc-l10n

# Nothing of the host that built it, and nothing that should differ between guests.
rm -rf /etc/apt /etc/hostname /etc/resolv.conf /etc/machine-id \
	/var/lib/apt /var/lib/dbus /var/lib/systemd /var/lib/urandom
find /dev /run /tmp /var/cache /var/log /var/tmp -mindepth 1 -delete
printf '127.0.0.1 localhost\n::1 localhost\n' >/etc/hosts
