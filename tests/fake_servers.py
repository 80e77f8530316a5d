"""Fake Confluence, Slack and Teams servers on loopback, which validate each request and support fault injection."""

import json
import re
import ssl
import time
from base64 import b64encode
from contextlib import contextmanager
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qsl, urlsplit
from xml.etree import ElementTree

import trustme

from reportgen.delivery import http_client, wiki

TOKEN = "s3cret-token"


class FakeService:
    """The base class of the fakes.

    `faults` maps an HTTP method to a queue with one item per request: a status to return, "hang" to delay the
    response, a function to call first, or None.
    """

    path = ""

    def __init__(self):
        self.requests, self.faults = [], {}

    def handle_request(self, request):
        """Record `request`, and return its status and JSON body. A request that fails validation gets status 400."""
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        url = urlsplit(request.path)
        self.requests.append((request.command, url.path))
        fault = (self.faults.get(request.command) or [None]).pop(0)
        if isinstance(fault, int):
            return fault, {"echo": [request.path, request.headers["Authorization"]]}
        if callable(fault):
            fault()
        try:
            response = self.build_response(request.command, url.path, dict(parse_qsl(url.query)), request.headers, body)
        except (AssertionError, KeyError, ElementTree.ParseError) as error:
            return 400, {"error": repr(error)}
        if fault == "hang":
            time.sleep(0.6)
        return response


@contextmanager
def run_fake_server(monkeypatch, service, url_variable, certificate_host=None):
    """Serve and yield `service`, with its URL in `url_variable`. `certificate_host` enables TLS."""

    class Handler(BaseHTTPRequestHandler):
        def write_response(self):
            status, payload = service.handle_request(self)
            body = json.dumps(payload).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(body), "Retry-After": 0, "Location": "/elsewhere"}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = write_response

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        if certificate_host:
            authority, ssl_context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert(certificate_host).configure_cert(ssl_context)
            authority.cert_pem.write_to_path("authority.pem")
            monkeypatch.setenv("SSL_CERT_FILE", "authority.pem")
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
        service.url = f"{'https' if certificate_host else 'http'}://127.0.0.1:{server.server_port}"
        monkeypatch.setenv(url_variable, service.url + service.path)
        monkeypatch.setattr(http_client, "RETRY_BACKOFF_FACTOR", 0)
        monkeypatch.setattr(wiki, "CONFLICT_DELAY_SECONDS", 0)
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield service
        finally:
            server.shutdown()


class FakeSlack(FakeService):
    """A Slack webhook that stores each valid payload in `posts`."""

    path = "/services/T0/B0/s3cret-hook"

    def __init__(self):
        super().__init__()
        self.posts = []

    def build_response(self, method, path, query, headers, body):
        assert (method, path, headers["Content-Type"]) == ("POST", self.path, "application/json")
        post = json.loads(body)
        self.validate_post(post, len(body))
        self.posts.append(post)
        return 200, "ok"

    @property
    def texts(self):
        return [json.dumps(post, ensure_ascii=False) for post in self.posts]

    def validate_post(self, post, byte_count):
        assert post["text"] and not re.search("[<>]", post["text"]) and 0 < len(post["blocks"]) <= 50
        for block in post["blocks"]:
            if block["type"] == "rich_text":
                runs = [run for section in block["elements"] for run in section["elements"]]
                assert runs and all(run["type"] in ("text", "link") and run["text"] for run in runs)
            else:
                elements = {"header": [block.get("text")], "context": block.get("elements")}[block["type"]]
                max_length = 150 if block["type"] == "header" else 3000
                for element in elements:
                    assert element["type"] == "plain_text" and 0 < len(element["text"]) <= max_length


class FakeTeams(FakeSlack):
    """A Teams webhook that stores each valid payload in `posts`."""

    def validate_post(self, post, byte_count):
        [attachment] = post["attachments"]
        assert (post["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
        card = attachment["content"]
        assert card["type"] == "AdaptiveCard" and float(card["version"]) <= 1.5 and byte_count <= 28_000
        for block in card["body"]:
            assert block["type"] == "RichTextBlock" and block["inlines"]
            assert all(run["type"] == "TextRun" and not re.search("{{|<at>", run["text"]) for run in block["inlines"])
        for action in card.get("actions", []):
            assert action["type"] == "Action.OpenUrl" and action["url"].startswith("http")


def parse_storage_format(text):
    """Return the element tree of `text`, a page in Confluence's storage format."""
    return ElementTree.fromstring(f'<page xmlns:ac="ac" xmlns:ri="ri">{text}</page>')


class FakeConfluence(FakeService):
    """A Confluence site with one space, ML. Like the real one, it strips comments and adds an id to every macro."""

    def __init__(self, is_cloud):
        super().__init__()
        self.is_cloud, self.pages = is_cloud, {}
        # The number of upcoming uploads that store corrupt data of the correct size, and get status 503.
        self.corrupt_upload_count = 0
        self.base_path = "/wiki" if is_cloud else ""

    def save_page(self, title, text, status="current"):
        parse_storage_format(text)
        text = re.sub('(<ac:structured-macro ac:name="\\w+")>', r'\1 ac:schema-version="1" ac:macro-id="7">', text)
        page = self.pages.setdefault(title, {"id": str(len(self.pages) + 1), "version": 0, "files": {}})
        page |= {"text": re.sub("<!--.*?-->", "", text), "version": page["version"] + 1, "status": status}

    def build_response(self, method, path, query, headers, body):
        basic_credentials = b64encode(f"a@example.com:{TOKEN}".encode()).decode()
        if headers["Authorization"] != (f"Basic {basic_credentials}" if self.is_cloud else f"Bearer {TOKEN}"):
            return 401, {}
        pages_path = f"{self.base_path}/api/v2/pages" if self.is_cloud else "/rest/api/content"
        attachments_suffix = "attachments" if self.is_cloud else "child/attachment"
        page = next((page for page in self.pages.values() if page["id"] in path.split("/")), None)
        if self.is_cloud and (method, path) == ("GET", "/wiki/api/v2/spaces"):
            return 200, {"results": [{"id": "99", "key": "ML"}] if query["keys"] == "ML" else []}
        if (method, path) == ("GET", pages_path):
            return self.search_pages(query)
        if (method, path) in (("POST", pages_path), ("PUT", page and f"{pages_path}/{page['id']}")):
            return self.apply_edit(json.loads(body), page)
        if page and (method, path) == ("GET", f"{pages_path}/{page['id']}/{attachments_suffix}"):
            return 200, {"results": self.list_attachments(page, query["filename"])}
        upload_path = page and f"{self.base_path}/rest/api/content/{page['id']}/child/attachment"
        if page and method == "POST" and path.startswith(upload_path):
            return self.store_attachment(page, path.removeprefix(upload_path), headers, body)
        return 404, {}

    def list_attachments(self, page, filename):
        if filename not in page["files"]:
            return []
        size = {"fileSize": len(page["files"][filename])}
        return [{"id": f"att-{filename}", "title": filename, **(size if self.is_cloud else {"extensions": size})}]

    def store_attachment(self, page, path_suffix, headers, body):
        form = message_from_bytes(f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + body)
        [file] = [part for part in form.walk() if part.get_param("name", header="content-disposition") == "file"]
        filename, content = file.get_filename(), file.get_payload(decode=True)
        assert headers["X-Atlassian-Token"] == "no-check"
        assert path_suffix == (f"/att-{filename}/data" if filename in page["files"] else "")
        if self.corrupt_upload_count:
            self.corrupt_upload_count -= 1
            page["files"][filename] = bytes(len(content))
            return 503, {}
        page["files"][filename] = content
        return 200, {}

    def search_pages(self, query):
        if query.get("space-id" if self.is_cloud else "spaceKey") != ("99" if self.is_cloud else "ML"):
            return 404, {}
        assert query["body-format"] == "storage" if self.is_cloud else query["expand"] == "body.storage,version"
        results = [
            {
                "id": page["id"],
                "status": page["status"],
                "version": {"number": page["version"]},
                "body": {"storage": {"value": page["text"]}},
                "_links": {"webui": f"/spaces/ML/pages/{page['id']}"},
            }
            for title, page in self.pages.items()
            if title == query["title"]
        ]
        return 200, {"results": results, "_links": {"base": self.url + self.base_path}}

    def apply_edit(self, edit, page):
        content = edit["body"] if self.is_cloud else edit["body"]["storage"]
        assert content["representation"] == "storage" and edit["status"] == "current" and len(edit["title"]) <= 255
        assert edit["spaceId"] == "99" if self.is_cloud else (edit["type"], edit["space"]) == ("page", {"key": "ML"})
        assert edit["id"] == page["id"] if page else edit["title"] not in self.pages
        if page and edit["version"]["number"] != page["version"] + 1:
            return 409, {}
        # The real site accepts a reference to a missing attachment, but may never show the image.
        assert set(re.findall('ri:filename="(.*?)"', content["value"])) <= set(page["files"] if page else ())
        self.save_page(edit["title"], content["value"])
        return 200, {}


@contextmanager
def run_fake_confluence(monkeypatch, is_cloud=True, **options):
    """Yield a running FakeConfluence, with its URL and credentials in the environment."""
    monkeypatch.setenv("REPORTGEN_CONFLUENCE_TOKEN", TOKEN)
    monkeypatch.setenv("REPORTGEN_CONFLUENCE_USER", "a@example.com" if is_cloud else "")
    with run_fake_server(monkeypatch, FakeConfluence(is_cloud), "REPORTGEN_CONFLUENCE_URL", **options) as confluence:
        yield confluence
