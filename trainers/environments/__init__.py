"""Where a policy acts. An environment deals in messages; tokens and masks are the library's."""
