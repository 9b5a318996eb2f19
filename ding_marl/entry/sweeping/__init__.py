"""A sweep: `plan` says which runs are wanted, `existing` which are left to do, and `local` trains those."""
