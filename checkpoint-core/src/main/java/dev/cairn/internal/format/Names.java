package dev.cairn.internal.format;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.shared.Secrets;
import java.text.Normalizer;
import java.util.Collection;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** The rules that let an id or a file name come back intact from every backend, on every system. */
public final class Names {
  private static final Pattern RUN = Pattern.compile("[A-Za-z0-9][A-Za-z0-9._-]{0,99}");
  private static final Pattern UUID_NAME =
      Pattern.compile("\\p{XDigit}{8}(-\\p{XDigit}{4}){3}-\\p{XDigit}{12}");
  private static final int UNDECODABLE = 0xFFFD;

  /** Ends a sentence about the name of a run or an alias. */
  public static final String RUN_RULE =
      "must be 1 to 100 letters, digits, '.', '_' or '-', start with a letter or digit, and not end in '.'";

  private Names() {}

  public static String checkRun(String name) {
    if (!isRun(name)) {
      throw new IllegalArgumentException("The run name " + quote(name) + " " + RUN_RULE);
    }
    return name;
  }

  public static boolean isRun(String name) {
    return RUN.matcher(name).matches() && !name.endsWith(".");
  }

  public static boolean isUuid(String id) {
    return UUID_NAME.matcher(id).matches();
  }

  public static boolean isId(String id) {
    return idProblem(id) == null;
  }

  public static String checkId(String id) {
    String problem = idProblem(id);
    if (problem != null) {
      throw new IllegalArgumentException("The storage id " + quote(id) + " " + problem);
    }
    return id;
  }

  private static @Nullable String idProblem(String id) {
    if (id.contains("/")) {
      return "holds a '/'";
    } else if (id.startsWith("_") || id.startsWith(".")) {
      return "starts with '_' or '.', which are reserved";
    } else if (id.equals("lost+found")) {
      // Every ext4 volume has this at its top, and only root may look inside.
      return "is reserved";
    } else if (id.getBytes(UTF_8).length > Limits.ID_BYTES) {
      return "is over the limit of " + Limits.ID_BYTES + " bytes";
    }
    return pathProblem(id);
  }

  /** Checks one relative path, which ends in a slash if it is a directory. */
  public static void checkResource(String resource) {
    String problem = pathProblem(withoutSlash(resource));
    if (problem != null) {
      throw new IllegalArgumentException("The name " + quote(resource) + " " + problem);
    }
  }

  private static @Nullable String pathProblem(String path) {
    if (isSimple(path)) {
      return null;
    } else if (path.getBytes(UTF_8).length > Limits.PATH_BYTES) {
      return "is over the limit of " + Limits.PATH_BYTES + " bytes";
    }
    for (int i = 0; i < path.length(); ) {
      int c = path.codePointAt(i);
      i += Character.charCount(c);
      if (c == '\\') {
        return "holds a backslash, which Windows takes for a separator";
      } else if (c == UNDECODABLE) {
        return "could not be decoded. " + LocalFiles.unrepresentable(path);
      } else if (isUnprintable(c)) {
        return "holds a control character or is not valid Unicode";
      }
    }
    for (String segment : path.split("/", -1)) {
      if (segment.isEmpty() || segment.equals(".") || segment.equals("..")) {
        return "must be a relative path with no empty, '.' or '..' segment";
      } else if (segment.getBytes(UTF_8).length > Limits.SEGMENT_BYTES) {
        return "has a segment over the limit of " + Limits.SEGMENT_BYTES + " bytes";
      }
    }
    return null;
  }

  /** Most names are one short segment of ASCII, and each rank checks those of all the others. */
  private static boolean isSimple(String path) {
    for (int i = 0; i < path.length(); i++) {
      char c = path.charAt(i);
      if (c < ' ' || c > '~' || c == '/' || c == '\\') {
        return false;
      }
    }
    return !path.isEmpty() && path.length() <= Limits.SEGMENT_BYTES && !path.startsWith(".");
  }

  private static boolean isUnprintable(int c) {
    return Character.isISOControl(c)
        || (c >= Character.MIN_SURROGATE && c <= Character.MAX_SURROGATE)
        || c == 0xFFFE
        || c == 0xFFFF;
  }

  /** Checks that the files and directories of one checkpoint can live side by side everywhere. */
  public static void checkResources(Collection<String> resources) {
    checkCount(resources.size());
    Map<String, String> byFoldedName = new HashMap<>();
    for (String resource : resources) {
      checkResource(resource);
      String folded =
          Normalizer.normalize(withoutSlash(resource), Normalizer.Form.NFC)
              .toLowerCase(Locale.ROOT);
      String other = byFoldedName.put(folded, resource);
      if (other != null) {
        throw new IllegalArgumentException(
            ("The names %s and %s would be one file on some systems: they differ at most in case,"
                    + " in Unicode form or in being a directory")
                .formatted(quote(other), quote(resource)));
      }
    }
  }

  public static void checkCount(int resources) {
    if (resources > Limits.RESOURCES) {
      throw new IllegalArgumentException(
          "A checkpoint is limited to " + Limits.RESOURCES + " files and directories");
    }
  }

  /** Adds the directories above a resource, each with its trailing slash. */
  public static void addParents(String resource, Set<String> directories) {
    int slash = resource.lastIndexOf('/', resource.length() - 2);
    while (slash > 0 && directories.add(resource.substring(0, slash + 1))) {
      slash = resource.lastIndexOf('/', slash - 1);
    }
    checkCount(directories.size());
  }

  public static String withoutSlash(String name) {
    return name.endsWith("/") ? name.substring(0, name.length() - 1) : name;
  }

  /** Quotes text that may be hostile or huge, for a message. */
  public static String quote(String typed) {
    String text = Secrets.hide(typed);
    StringBuilder quoted = new StringBuilder("'");
    text.codePoints()
        .limit(200)
        .forEach(
            c -> quoted.append(isUnprintable(c) ? "\\u%04x".formatted(c) : Character.toString(c)));
    return quoted.append(text.codePointCount(0, text.length()) > 200 ? "...'" : "'").toString();
  }

  public static String newNonce() {
    return UUID.randomUUID().toString();
  }

  /** Cuts a reason to what fits any note or message. */
  public static String brief(String text) {
    return text.substring(0, Math.min(text.length(), 2_000));
  }
}
