"""Reads the plots of an HTML report."""

import base64
import re
from xml.etree import ElementTree


def images(page):
    """The SVG of each plot that shows at first, by its title."""
    shown = re.sub(r"<figure[^>]* hidden>.*?</figure>", "", page, flags=re.S)
    found = re.findall(r'<img alt="([^"]*)" src="data:image/svg\+xml;base64,([^"]*)"', shown)
    return {title: base64.b64decode(content).decode() for title, content in found}


def texts(svg):
    return {text.strip() for text in ElementTree.fromstring(svg).itertext()}
