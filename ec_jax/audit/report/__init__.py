"""The HTML report of an audit: its renderer, templates and scripts."""
