package dev.cairn.djl.internal.engine;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedOutputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.MatchResult;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.zip.Deflater;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;
import java.util.zip.ZipOutputStream;

/** Edits the declarations of parameters and buffers in the zip file of a TorchScript module. */
final class TorchScriptArchive {
  private static final Pattern DECLARATIONS =
      Pattern.compile(
          "(?m)^(class (\\w+)\\(Module\\):\\n  __parameters__ = \\[)(.*)(\\]\\n  __buffers__ = \\[)(.*)\\]$");

  /** Changes which of one class's quoted names are parameters and which are buffers. */
  interface Redeclaration {
    void apply(String type, List<String> parameters, List<String> buffers);
  }

  private TorchScriptArchive() {}

  /** Writes a changed copy, or returns false and writes nothing if no declaration changes. */
  static boolean rewrite(Path from, Path to, Redeclaration change) throws IOException {
    try (ZipFile in = new ZipFile(from.toFile())) {
      Map<String, String> changed = new HashMap<>();
      for (ZipEntry entry : Collections.list(in.entries())) {
        if (entry.getName().contains("/code/") && entry.getName().endsWith(".py")) {
          String code = new String(in.getInputStream(entry).readAllBytes(), UTF_8);
          Matcher classes = DECLARATIONS.matcher(code);
          String rewritten =
              classes.replaceAll(found -> redeclared(entry.getName(), found, change));
          if (!rewritten.equals(code)) {
            changed.put(entry.getName(), rewritten);
          }
        }
      }
      if (changed.isEmpty()) {
        return false;
      }
      try (ZipOutputStream out =
          new ZipOutputStream(new BufferedOutputStream(Files.newOutputStream(to)))) {
        out.setLevel(Deflater.NO_COMPRESSION);
        for (ZipEntry entry : Collections.list(in.entries())) {
          out.putNextEntry(new ZipEntry(entry.getName()));
          String code = changed.get(entry.getName());
          if (code != null) {
            out.write(code.getBytes(UTF_8));
          } else {
            in.getInputStream(entry).transferTo(out);
          }
        }
      }
      return true;
    }
  }

  /** Names only move between the two lines, so the offsets in the module's debug records hold. */
  private static String redeclared(String file, MatchResult found, Redeclaration change) {
    List<String> parameters = new ArrayList<>(Arrays.asList(found.group(3).split("(?<=\", )")));
    List<String> buffers = new ArrayList<>(Arrays.asList(found.group(5).split("(?<=\", )")));
    change.apply(file + ":" + found.group(2), parameters, buffers);
    String firstLine = found.group(1) + String.join("", parameters);
    return Matcher.quoteReplacement(firstLine + found.group(4) + String.join("", buffers) + "]");
  }
}
