package dev.cairn.config.internal;

import java.util.regex.Pattern;
import org.yaml.snakeyaml.reader.StreamReader;

/**
 * Lets SnakeYAML read what people paste and edit, without a change to any value. The scanner finds
 * the structure by peeking at characters, and then takes each value through {@link #prefix}. So it
 * peeks at a tidy copy of the same length, and takes its values from the text as it was typed.
 */
final class YamlReader extends StreamReader {
  /**
   * SnakeYAML refuses {@code \/}. In double quotes, that escape and {@code \\} therefore reach the
   * value as typed, and {@link Section} decodes them.
   */
  static final Pattern SLASH_ESCAPE = Pattern.compile("\\\\([\\\\/])");

  private static final Pattern IN_BRACES = Pattern.compile("(?:\\s|#.*+)*+\\{");

  private final int[] typed;

  YamlReader(String text) {
    super(tidy(text));
    typed = text.codePoints().toArray();
  }

  private static String tidy(String text) {
    String tidy = blanksAsSpaces(text).replaceAll("(?m)^([ \t]{0,80})//", "$1##");
    // Indentation means nothing inside braces, nor before a comment or the end of a line.
    String tab = IN_BRACES.matcher(tidy).lookingAt() ? "\t" : "\t(?=[ \t]{0,80}([#\r\n]|\\z))";
    return SLASH_ESCAPE.matcher(tidy.replaceAll(tab, " ")).replaceAll("__");
  }

  /** Web pages bring no-break spaces, and Windows tools byte-order and end-of-file marks. */
  static String blanksAsSpaces(String text) {
    return text.replace('\u00A0', ' ').replace('\uFEFF', ' ').replace('\u001A', ' ');
  }

  @Override
  public String prefix(int length) {
    return new String(typed, getIndex(), Math.min(length, typed.length - getIndex()));
  }
}
