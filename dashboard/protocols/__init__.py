"""Other people's protocols over Handrail's runs. An adapter only parses requests and presents replies."""
