"""Kernels to show, and what a notebook gets of them."""

from xml.etree import ElementTree

import numpy as np

import vecdsl as vd


@vd.kernel
def blur(image):
    h, w = image.shape

    @vd.func
    def rows(y, x):
        return image[y, x] + image[y, x + 1] + image[y, x + 2]

    @vd.func((h - 2, w - 2))
    def out(y, x):
        return (rows[y, x] + rows[y + 1, x] + rows[y + 2, x]) / 9

    return out


def floats(*shape):
    return vd.Spec(shape, np.float32)


def sliding():
    s = vd.Schedule()
    s["out"].split("y", 2).parallel("yo").vectorize("x", 4)
    s["rows"].store_at("out", "yo").compute_at("out", "yi").vectorize("x", 4)
    return blur.with_schedule(s)


def on_gpu():
    s = vd.Schedule("cuda")
    s["out"].gpu_tile(y=2, x=4)
    s["rows"].compute_at("out", "xo").gpu_threads("y", "x")
    return blur.with_schedule(s).on("cuda")


def plain(thing):
    return thing._repr_mimebundle_()["text/plain"]


def picture(thing):
    """The element that a browser shows. Parsing it also checks that its tags are balanced."""
    page = ElementTree.fromstring(f"<page>{thing._repr_mimebundle_()['text/html']}</page>")
    return page.find("div")


def texts(element, path):
    return ["".join(each.itertext()) for each in element.iterfind(path)]
