"""Which of a project's own files go in the Lambda zip.

A project's copy of Tickwork has this package, so that plain `chalice deploy` needs nothing else installed.
"""
