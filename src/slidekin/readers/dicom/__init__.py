"""DICOM radiology: single images, multi-frame files, and series with a file for each slice."""

from slidekin.readers.dicom.reader import open_dicom, open_dicom_content

__all__ = ["open_dicom", "open_dicom_content"]
