package dev.cairn;

/** The keys under a root. docs/format.md describes each. */
final class Layout {
  static final String FILES = "files/";
  static final String MANIFEST = "manifest.json";
  static final String NOTES = "notes/";
  static final String MARK = "unfinished";
  static final String RANKS = "ranks/";
  static final String WRITERS = "_writers/";

  private Layout() {}

  static String directory(String id) {
    return id + "/";
  }

  static String files(String id) {
    return directory(id) + FILES;
  }

  static String file(String id, String name) {
    return files(id) + name;
  }

  static String manifest(String id) {
    return directory(id) + MANIFEST;
  }

  static String notes(String id) {
    return directory(id) + NOTES;
  }

  static String mark(String id) {
    return directory(id) + MARK;
  }

  static String ranks(String id) {
    return directory(id) + RANKS;
  }

  static String claims(String run) {
    return WRITERS + run + "/";
  }
}
