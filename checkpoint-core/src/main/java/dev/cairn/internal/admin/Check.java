package dev.cairn.internal.admin;

/** The result of one check of a store or of a checkpoint. */
public record Check(String subject, boolean passed, String detail) {}
