"""A Chalice project on disk: its stages, its handlers, and whether they are wired correctly."""

from tickwork.project.config import LOCAL_STAGE, Handler, Project, ProjectError

__all__ = ["LOCAL_STAGE", "Handler", "Project", "ProjectError"]
