"""The recorder: it runs a program with the agent in it, and turns what the agent sends into a trace.

`session.record` is the way in. docs/recording.md describes what is captured.
"""
