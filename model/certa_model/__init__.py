"""The vocabulary that the engine, the server and the client share. It imports none of them."""
