"""What the text and the page say, without their layout."""

import html
import json
import re


def words(text):
    return " ".join(text.split())


def page_text(page, section):
    inner = re.search(f'<section id="{section}">(.*?)</section>', page, re.DOTALL)[1]
    return words(html.unescape(re.sub("<[^>]*>", " ", inner)))


def page_data(page):
    return json.loads(re.search('id="data">(.*?)</script>', page)[1])
