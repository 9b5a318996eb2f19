"""A sweep: `plan` or `search` says which runs are wanted, `existing` which are left to do, and `local` or
`on_ray` trains those, each in a `process`.
"""
