"""Sentry, OpenTelemetry and Django, each built on the public API and imported only by an app that asks for it."""
