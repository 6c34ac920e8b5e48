"""Runs a plan: decides what starts when, drives the workers, reuses results and records everything."""
