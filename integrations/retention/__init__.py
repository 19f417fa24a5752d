"""Deletes history that is past a tenant's retention periods, and exports or erases the data of an end user."""
