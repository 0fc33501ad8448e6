/* The tcp provider's arguments. */
