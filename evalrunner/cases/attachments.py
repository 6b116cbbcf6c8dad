"""Images and PDFs, checked against the API's limits before anything is sent."""

import io
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalrunner.cases.rows import MB, read_bytes
from evalrunner.errors import InputError, Problem

# Sizes are as base64, which is how the API counts them.
MAX_IMAGE_BYTES = 10 * 2**20
MAX_BEDROCK_IMAGE_BYTES = 5 * 2**20
MAX_REQUEST_BYTES = 128 * MB
MAX_SIDE = 8000
MANY_IMAGES, MAX_SIDE_AMONG_MANY = 20, 2000
MAX_PAGES = 600  # images and PDF pages in one request
MAX_PAGES_BY_MODEL = {"claude-haiku-4-5": 100}  # those with a context of 200K tokens
PDF = "application/pdf"


@dataclass(frozen=True)
class Attachment:
    media_type: str
    encoded_bytes: int
    pages: int = 1
    side: int = 0  # an image's longer one, in pixels


def check_attachment(path: Path) -> str:
    """The file's media type, going by its content; InputError if the API would not take it."""
    return inspect_attachment(path).media_type


def inspect_attachment(path: Path) -> Attachment:
    content = read_bytes(path, MAX_REQUEST_BYTES * 3 // 4)
    encoded_bytes = (len(content) + 2) // 3 * 4
    if b"%PDF-" in content[:1024]:
        attachment = Attachment(PDF, encoded_bytes, pages=_count_pages(content, path))
    else:
        media_type, side = _read_image(content, path)
        attachment = Attachment(media_type, encoded_bytes, side=side)
    if excess := over_limits([attachment]):
        raise InputError(Problem(str(path), excess, "make it smaller"))
    return attachment


def over_limits(
    attachments: Sequence[Attachment], *, bedrock: bool = False, models: Collection[str] = ()
) -> str | None:
    """Why these cannot go in one request, if they cannot."""
    images = [item for item in attachments if item.media_type != PDF]
    max_bytes = MAX_BEDROCK_IMAGE_BYTES if bedrock else MAX_IMAGE_BYTES
    max_side = MAX_SIDE_AMONG_MANY if len(images) > MANY_IMAGES else MAX_SIDE
    if any(image.encoded_bytes > max_bytes for image in images):
        return f"an image is over the API's limit of {max_bytes // 2**20} MB as base64"
    if any(image.side > max_side for image in images):
        among = f" in a request with over {MANY_IMAGES} images" if len(images) > MANY_IMAGES else ""
        return f"an image is over the API's limit of {max_side:,} pixels per side{among}"
    if (pages := sum(item.pages for item in attachments)) > MAX_PAGES:
        return f"{pages:,} pages and images are over the API's limit of {MAX_PAGES} per request"
    for name, most in MAX_PAGES_BY_MODEL.items():
        if pages > most and any(name in model for model in models):
            return f"{pages:,} pages and images are over the limit of {most} per request for {name}"
    if sum(item.encoded_bytes for item in attachments) > MAX_REQUEST_BYTES:
        return f"the attachments are over the API's limit of {MAX_REQUEST_BYTES // MB} MB per request, as base64"
    return None


def _read_image(content: bytes, path: Path) -> tuple[str, int]:
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(content), formats=("JPEG", "PNG", "GIF", "WEBP"))
            image.verify()
    except Image.DecompressionBombError as error:
        cause = f"the image is over the API's limit of {MAX_SIDE:,} pixels per side"
        raise InputError(Problem(str(path), cause, "make it smaller")) from error
    except Exception as error:  # a damaged file can raise anything in a decoder
        cause = "this is not a readable JPEG, PNG, GIF, WebP or PDF file"
        raise InputError(Problem(str(path), cause, "convert it, or put its text in the input")) from error
    kind = "jpeg" if image.format == "MPO" else str(image.format).lower()  # phones write JPEGs with extra frames
    return f"image/{kind}", max(image.size)


def _count_pages(content: bytes, path: Path) -> int:
    import logging

    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # it logs every flaw that it works around
    try:
        reader = PdfReader(io.BytesIO(content))
        if not reader.is_encrypted:
            return len(reader.pages)
    except Exception as error:  # as for images
        raise InputError(Problem(str(path), "this PDF is damaged or encrypted", "export it again")) from error
    raise InputError(Problem(str(path), "the API does not take encrypted PDFs", "save it without a password"))
