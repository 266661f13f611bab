"""XML as data. No entity is ever expanded."""

import re
from xml.etree.ElementTree import Element, ParseError
from xml.parsers.expat import ErrorString

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from hyperlag.model.base.errors import InputError


def parse_xml(text: str, where: str) -> Element:
    """Inside a root of our own, so that fragments and a pasted prompt line also parse."""
    if re.search(r"<!(DOCTYPE|ENTITY)", text):
        raise InputError(f"{where}: has a DOCTYPE or an ENTITY, which are never read; remove it")
    body = re.sub(r"<\?xml[^<>\n]*+>", "", text)
    try:
        return fromstring(f"<file>{body}</file>", forbid_dtd=True)
    except ParseError as error:
        line, reason = error.position[0], ErrorString(error.code)
        raise InputError(f"{where}: line {line}: not valid XML ({reason}); mend it") from None
    except DefusedXmlException as error:
        raise InputError(f"{where}: {error} is never read; remove it") from None
