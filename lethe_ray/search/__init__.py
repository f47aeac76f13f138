"""From a sweep file to a plan, and from a plan and its records to the next job."""
