"""Every kind of call through every interface, beside a peer where one does the same job."""
