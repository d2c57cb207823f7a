import locale
import os
import pathlib
import socket

for folder in ("/tmp", "/app", os.path.expanduser("~")):
    pathlib.Path(folder, "report.txt").write_text(folder)
    os.replace(f"{folder}/report.txt", f"/run/out/{os.path.basename(folder)}.txt")
os.rename("/app/node", "/app/moved")
os.replace("/app/souk.yaml", "/tmp/souk.yaml")

for name, number in {"en_US.UTF-8": "1,234.5", "de_DE.utf8": "1.234,5"}.items():
    locale.setlocale(locale.LC_ALL, name)
    assert locale.format_string("%.1f", 1234.5, grouping=True) == number
    assert sorted("bA", key=locale.strxfrm) == sorted("Ab", key=str.lower)

name = socket.gethostname()
assert pathlib.Path("/etc/hostname").read_text().strip() == name == socket.getfqdn()
assert socket.gethostbyname(name).startswith("127.")
with socket.socket(type=socket.SOCK_DGRAM) as probe:
    probe.connect((os.environ["SOUK_BROKER_URL"].split("//")[1].split(":")[0], 9))
    assert name in socket.gethostbyaddr(probe.getsockname()[0])[0]
socket.create_server(("::1", 0), family=socket.AF_INET6).close()
assert os.path.isdir("/run/lock") and "overlay" in pathlib.Path("/etc/mtab").read_text()
