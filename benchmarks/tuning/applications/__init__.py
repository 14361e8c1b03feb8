"""Routines from several fields: finance, vision, learning and linear algebra."""
