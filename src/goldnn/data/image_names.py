"""Which files are images."""

import re
from pathlib import Path, PurePath

from goldnn.files import naming

# Listed here because asking Pillow takes longer than running most models. A test holds the list to Pillow's.
_READABLE = """
    .apng .avif .avifs .blp .bmp .bw .cur .dcx .dds .dib .emf .fit .fits .flc .fli .ftc .ftu .gbr .gif .icb .icns .ico
    .iim .im .j2c .j2k .jfi .jfif .jif .jp2 .jpc .jpe .jpeg .jpf .jpg .jpx .mpo .msp .palm .pbm .pcd .pcx .pfm .pgm .pjp
    .pjpeg .png .pnm .ppm .psd .pxr .qoi .ras .rgb .rgba .sgi .tga .tif .tiff .vda .vst .webp .wmf .xbm .xpm
"""
# Known so that they are reported as unreadable images, and not passed over or taken for raw bytes.
_UNREADABLE = """
    .arw .cr2 .cr3 .dcm .dng .eps .exr .hdr .heic .heif .hif .jxl .jxr .nef .orf .pam .pef .raf .rw2 .srw .svg .xcf
"""
_IMAGE_SUFFIXES = frozenset((_READABLE + _UNREADABLE).split())

# SGI's images share their endings with dumps of raw frames.
_RAW_FRAME_SUFFIXES = (".bw", ".rgb", ".rgba")
_SGI_HEADER = re.compile(rb"\x01\xda[\x00\x01][\x01\x02]\x00[\x01-\x03]")
_SGI_HEADER_BYTES = 6


def has_image_name(path: PurePath) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES


def is_image(path: Path) -> bool:
    if path.suffix.lower() not in _RAW_FRAME_SUFFIXES:
        return has_image_name(path)
    with naming(path), path.open("rb") as file:
        return bool(_SGI_HEADER.match(file.read(_SGI_HEADER_BYTES)))
