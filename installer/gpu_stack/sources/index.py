"""A wheel index, read through pypi-simple."""

from dataclasses import replace
from urllib.parse import unquote, urlsplit

import requests
from pypi_simple import (
    DistributionPackage,
    NoSuchProjectError,
    PyPISimple,
    UnsupportedContentTypeError,
    UnsupportedRepoVersionError,
)

from gpu_stack.errors import DownloadError
from gpu_stack.fetch.failures import failure
from gpu_stack.sources.web import get, retried

INDEX_REMEDY = "Check the address (it usually ends in /simple) and its login, or try another source with --source."


class WheelIndex:
    def __init__(self, url: str, session: requests.Session) -> None:
        self.url = url
        self._client = PyPISimple(url, session=session)

    def files(self, project: str) -> list[DistributionPackage]:
        """Empty when the index does not have the project."""
        address = self._client.get_project_url(project)
        listings = retried(lambda: self._read_page(project, address), address)
        # A server may not send us to this machine's files.
        schemes = ("http:", "https:", "file:") if self.url.startswith("file:") else ("http:", "https:")
        return [self._mended(listing) for listing in listings if listing.url.startswith(schemes)]

    def content(self, listing: DistributionPackage) -> bytes:
        return get(self._client.s, listing.url)

    def _read_page(self, project: str, address: str) -> list[DistributionPackage]:
        try:
            return self._client.get_project_page(project).packages
        except NoSuchProjectError:
            return []
        except requests.JSONDecodeError:
            raise _not_an_index(address) from None
        except requests.RequestException:
            raise
        except (UnsupportedContentTypeError, UnsupportedRepoVersionError, ValueError):
            raise _not_an_index(address) from None

    def _mended(self, listing: DistributionPackage) -> DistributionPackage:
        """Gives a link the index's login if it stays on that server, and the name that nginx's listings cut short."""
        index, link = urlsplit(self.url), urlsplit(listing.url)
        if (link.scheme, link.netloc) == (index.scheme, index.netloc.rpartition("@")[2]):
            link = link._replace(netloc=index.netloc)
        name = unquote(link.path.rpartition("/")[2]) if listing.filename.endswith("..>") else listing.filename
        return replace(listing, filename=name, url=link.geturl())


def _not_an_index(address: str) -> DownloadError:
    return failure("bad-index", address, "the answer is not a page of a package index", INDEX_REMEDY)
