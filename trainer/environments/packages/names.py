"""What a name means: a module of Python's own, a well-known package, or a requirement that is safe to pass on."""

import re
import sys

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

# Begins an entry, such as "project:parser==1.2", for the project under test. It is never installed, not even as
# another package's dependency, since a later release holds the answer. Only its name and version are recorded.
PROJECT = "project:"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PYTHON_2 = _words("""
    BaseHTTPServer Bastion CGIHTTPServer ConfigParser Cookie DocXMLRPCServer HTMLParser MimeWriter Queue ScrolledText
    SimpleHTTPServer SimpleXMLRPCServer SocketServer StringIO Tix Tkinter UserDict UserList UserString anydbm bsddb
    cPickle cStringIO commands compiler cookielib copy_reg dbhash dircache dumbdbm dummy_thread exceptions fpformat
    future_builtins gdbm hotshot htmlentitydefs htmllib httplib ihooks imputil markupbase md5 mhlib mimetools mimify
    multifile mutex new popen2 posixfile repr rexec rfc822 robotparser sets sgmllib sha statvfs thread tkColorChooser
    tkFileDialog tkFont tkMessageBox tkSimpleDialog ttk urllib2 urlparse user whichdb xmllib xmlrpclib
""")
_REMOVED = _words("""
    aifc asynchat asyncore audioop binhex cgi cgitb chunk crypt distutils dummy_threading formatter imghdr imp lib2to3
    macpath mailcap msilib nis nntplib ossaudiodev parser pipes smtpd sndhdr spwd sunau symbol telnetlib uu xdrlib
""")
_NEWER = _words("annotationlib compression profiling")
STANDARD = sys.stdlib_module_names | _PYTHON_2 | _REMOVED | _NEWER

# What people call their own code, and what the libraries of judges and other Pythons are called.
OWN_CODE_NAMES = _words("""
    answer api app application atcoder backend base calc calculator client common config conftest constants core data
    database db example examples functions helper helpers java leetcode lib library main model models module package
    program project script scripts server service services settings setup sol solution solutions solve source src
    submission task test tests tools util utilities utils views
""")

_SAME_NAME = _words("""
    aiofiles aiohttp aioresponses aiosqlite alembic altair anyio anytree appdirs arrow asgiref astor astroid astropy
    asttokens async_timeout asyncpg attrs babel backoff bcrypt beartype bidict bitarray bitstring blake3 bleach blinker
    bokeh boltons boto3 botocore brotli cachetools cattrs cbor2 celery cerberus certifi cffi chardet charset_normalizer
    click cloudpickle colorama coverage croniter cryptography cssselect cvxpy cycler dask dataclasses_json dateparser
    decorator deepdiff defusedxml dill dirty_equals diskcache django docutils docxtpl duckdb ecdsa einops
    email_validator emoji exceptiongroup faker fakeredis fastapi feedparser filelock flaky flask flask_cors flask_login
    flask_mail flask_restful flask_sqlalchemy flask_wtf flexmock folium freezegun frozendict fsspec ftfy funcy
    fuzzywuzzy gensim geopandas geopy gevent gmpy2 graphviz greenlet gymnasium h11 h5py holidays html2text html5lib
    httpcore httpx humanize hypothesis icalendar idna igraph ijson imageio importlib_metadata importlib_resources
    inflect inflection intervaltree isodate itsdangerous jax jellyfish jinja2 jmespath joblib jsonlines jsonpickle
    jsonschema keras lark librosa lightgbm loguru lxml lz4 mako markdown markupsafe marshmallow matplotlib mechanize
    mock mongomock more_itertools moto mpmath msgpack msgspec multidict mypy_extensions natsort netaddr networkx nltk
    num2words numba numexpr numpy openpyxl ordered_set orjson ortools packaging pandas parameterized paramiko passlib
    pathspec patsy peewee pendulum pexpect phonenumbers pint platformdirs plotly pluggy ply polars prettytable
    prompt_toolkit psutil pulp pyarrow pycountry pycparser pydantic pydantic_settings pydash pyfakefs pygame pygments
    pymongo pymysql pyparsing pypdf pyproj pyquery pyrsistent pytesseract pytest pytest_asyncio pytest_mock
    python_http_client pytz qrcode rapidfuzz redis regex reportlab requests requests_mock responses respx rich rsa scipy
    seaborn selenium semver sendgrid setuptools shapely simplejson simpy six sniffio sortedcontainers soundfile spacy
    sqlalchemy sqlparse starlette statsmodels structlog sympy syrupy tabulate tenacity tensorflow termcolor
    testfixtures textblob texttable time_machine toml tomli tomli_w tomlkit toolz torch torchaudio torchvision tornado
    tqdm transformers trio twisted typeguard typer typing_extensions tzdata tzlocal ujson unidecode urllib3 uvicorn
    validators voluptuous watchdog wcwidth websockets werkzeug wikipedia wordcloud wordninja wrapt wtforms xarray
    xgboost xlrd xlsxwriter xlwt xmltodict xxhash yarl zstandard
""")
WELL_KNOWN: dict[str, str] = {name: canonicalize_name(name) for name in _SAME_NAME} | {
    "Bio": "biopython",
    "Crypto": "pycryptodome",
    "Cryptodome": "pycryptodomex",
    "Cython": "cython",
    "IPython": "ipython",
    "Levenshtein": "levenshtein",
    "OpenSSL": "pyopenssl",
    "PIL": "pillow",
    "PyPDF2": "pypdf2",
    "_pytest": "pytest",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "bson": "pymongo",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "dns": "dnspython",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "factory": "factory-boy",
    "fitz": "pymupdf",
    "git": "gitpython",
    "google.protobuf": "protobuf",
    "grpc": "grpcio",
    "hamcrest": "pyhamcrest",
    "imblearn": "imbalanced-learn",
    "jose": "python-jose",
    "jwt": "pyjwt",
    "magic": "python-magic",
    "markdown_it": "markdown-it-py",
    "mpl_toolkits": "matplotlib",
    "multipart": "python-multipart",
    "nacl": "pynacl",
    "pkg_resources": "setuptools<81",
    "pptx": "python-pptx",
    "psycopg2": "psycopg2-binary",
    "py": "pytest",
    "pylab": "matplotlib",
    "pywt": "pywavelets",
    "rest_framework": "djangorestframework",
    "ruamel": "ruamel-yaml",
    "serial": "pyserial",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "slugify": "python-slugify",
    "socks": "pysocks",
    "websocket": "websocket-client",
    "xdist": "pytest-xdist",
    "yaml": "pyyaml",
    "z3": "z3-solver",
    "zmq": "pyzmq",
    "zope.interface": "zope-interface",
}
NAMESPACES = _words("azure backports google jaraco sphinxcontrib zope")  # Shared by many distributions.

# Distributions that hold the same modules as the usual one, and so must not be installed beside it.
SAME_MODULES_AS = {
    "opencv-contrib-python": "opencv-python-headless",
    "opencv-contrib-python-headless": "opencv-python-headless",
    "opencv-python": "opencv-python-headless",
    "psycopg2": "psycopg2-binary",
    "pygame-ce": "pygame",
    "tensorflow-cpu": "tensorflow",
}

_LARGE = re.compile(r"(torch|torchaudio|torchvision|tensorflow|tensorflow-cpu|paddlepaddle|pyspark|vllm|cupy(-.*)?)")
_ARCHIVE = re.compile(r"\.(whl|zip|tar|tgz|gz|bz2|xz|egg|txt|toml)$", re.IGNORECASE)


def is_large(name: str) -> bool:
    """Whether it takes about a gigabyte or more, with what it needs."""
    return bool(_LARGE.fullmatch(name))


def name_of(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0])


def normalised(text: str) -> str | None:
    """A name with extras and versions, in one spelling. "" if its marker rules it out here; None for anything else."""
    try:
        requirement = Requirement(text.strip())
        applies = not requirement.marker or requirement.marker.evaluate()
    except (InvalidRequirement, ValueError, KeyError, RecursionError):
        return None
    if requirement.url or _ARCHIVE.search(requirement.name) or "===" in str(requirement.specifier):
        return None
    requirement.name, requirement.marker = canonicalize_name(requirement.name), None
    return str(requirement) if applies else ""
