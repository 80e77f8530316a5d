"""Real MediaWiki, Postgres and S3 servers, started on loopback where they are installed."""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import requests
from helpers import skip_unavailable

BOT_PASSWORD, DATABASE_PASSWORD = "s3cret" + "0" * 26, "s3cret-database"
MEDIAWIKI_DIRECTORY = Path("/usr/share/mediawiki")


def find_free_port():
    """Return an unused TCP port on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_process(*command, **options):
    """Run `command` to completion, and raise if it fails."""
    subprocess.run(list(map(str, command)), check=True, capture_output=True, **options)


@contextmanager
def run_server_process(port, *command, **options):
    """Start `command`, wait up to 30 seconds for it to listen on `port`, and terminate it on exit."""
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    ) as server:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield
        finally:
            server.terminate()


class MediaWikiClient:
    """An anonymous client of the MediaWiki API at `url`."""

    def __init__(self, url):
        self.url = url

    def call_api(self, **parameters):
        return requests.post(self.url, {"format": "json", "formatversion": 2, **parameters}, timeout=30).json()

    def save_page(self, title, text):
        assert self.call_api(action="edit", title=title, text=text, token="+\\")["edit"]["result"] == "Success"

    def parse_page(self, title):
        return self.call_api(
            action="parse", page=title, prop="text|wikitext|links|templates|externallinks|categories|images"
        )["parse"]

    def count_changes(self):
        return len(self.call_api(action="query", list="recentchanges", rclimit=500)["query"]["recentchanges"])


@contextmanager
def run_mediawiki():
    """Install and start a temporary MediaWiki, and yield a client for it."""
    if not (MEDIAWIKI_DIRECTORY.is_dir() and shutil.which("php")):
        skip_unavailable("needs Debian's mediawiki, php-cli and php-sqlite3")
    with tempfile.TemporaryDirectory() as directory:
        port, settings_path = find_free_port(), Path(directory, "LocalSettings.php")
        environment, script_directory = (
            os.environ | {"MW_CONFIG_FILE": str(settings_path)},
            MEDIAWIKI_DIRECTORY / "maintenance",
        )
        install_options = {
            "dbtype": "sqlite",
            "dbpath": directory,
            "confpath": directory,
            "server": f"http://127.0.0.1:{port}",
            "scriptpath": "",
        }
        options = [argument for name, value in install_options.items() for argument in (f"--{name}", value)]
        run_process(
            "php",
            script_directory / "install.php",
            *options,
            "--pass",
            "only-for-this-test",
            "Wiki",
            "Admin",
            env=environment,
        )
        with settings_path.open("a") as file:
            file.write(f"$wgEnableUploads = true; $wgUploadDirectory = '{directory}/uploads';")
            file.write(f"$wgCacheDirectory = '{directory}';")
            file.write("$wgUseInstantCommons = $wgPingback = $wgEnableEmail = $wgUseImageMagick = false;")
            file.write("$wgJobRunRate = 0; $wgRateLimits = []; $wgEnableMagicLinks['ISBN'] = true;")
        grants = "basic,createeditmovepage,uploadfile"
        run_process(
            "php",
            script_directory / "createBotPassword.php",
            "--appid",
            "bot",
            "--grants",
            grants,
            "Admin",
            BOT_PASSWORD,
            env=environment,
        )
        with run_server_process(
            port,
            "php",
            "-d",
            "opcache.enable_cli=1",
            "-S",
            f"127.0.0.1:{port}",
            "-t",
            MEDIAWIKI_DIRECTORY,
            env=environment,
        ):
            yield MediaWikiClient(f"http://127.0.0.1:{port}/api.php")


def configure_mediawiki(monkeypatch, wiki):
    """Set REPORTGEN_MEDIAWIKI_* to the URL and bot credentials of `wiki`."""
    for name, value in {"URL": wiki.url, "USER": "Admin@bot", "PASSWORD": BOT_PASSWORD}.items():
        monkeypatch.setenv(f"REPORTGEN_MEDIAWIKI_{name}", value)


@contextmanager
def run_postgres():
    """Start a temporary Postgres server, and yield its SQLAlchemy URL."""
    binary_directory = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if not (binary_directory and importlib.util.find_spec("psycopg")):
        skip_unavailable("needs Debian's postgresql, and `make servers`")
    with tempfile.TemporaryDirectory() as directory:
        # Postgres will not run as root.
        options, port = {"cwd": directory} | ({"user": "postgres"} if os.geteuid() == 0 else {}), find_free_port()
        Path(directory, "password").write_text(DATABASE_PASSWORD)
        if "user" in options:
            shutil.chown(directory, "postgres")
        run_process(
            binary_directory / "initdb",
            "-D",
            "data",
            "-U",
            "reader",
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "-N",
            **options,
        )
        pg_ctl_command = binary_directory / "pg_ctl", "-D", "data", "-l", "log"
        run_process(*pg_ctl_command, "-o", f"-h 127.0.0.1 -p {port} -k {directory} -F", "start", **options)
        try:
            yield f"postgresql+psycopg://reader:{DATABASE_PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run_process(*pg_ctl_command, "-m", "immediate", "stop", **options)


@contextmanager
def run_s3():
    """Start a moto server, and yield the environment variables that restrict an S3 client to it."""
    if not importlib.util.find_spec("moto"):
        skip_unavailable("needs `make servers`")
    port = find_free_port()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "s3cret",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with run_server_process(
        port, sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port, env=os.environ | variables
    ):
        yield variables
