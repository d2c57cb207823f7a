import getpass
import grp
import mimetypes
import os
import pwd
import resource
import socket
import ssl
import zoneinfo
from datetime import datetime

print(
    getpass.getuser() == pwd.getpwuid(os.getuid()).pw_name, os.path.isdir(os.path.expanduser("~"))
)
print(pwd.getpwnam("nobody").pw_uid, grp.getgrnam("nogroup").gr_gid, socket.getservbyname("https"))
print(
    mimetypes.guess_type("a.docx")[0], ssl.create_default_context().cert_store_stats()["x509"] > 0
)
print(datetime(2024, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")).utcoffset())
print(resource.getrlimit(resource.RLIMIT_NOFILE)[1] > 4096)
with socket.create_server(("localhost", 0)) as server:
    socket.create_connection(("localhost", server.getsockname()[1])).close()
