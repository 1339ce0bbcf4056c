package dev.cairn.internal.shared;

import java.util.regex.Pattern;

/** Finds credentials in text that a user typed, such as a store's URI in the place of an id. */
public final class Secrets {
  /**
   * Cairn's settings, the SDKs' variables and the parts of Azure's connection strings, anywhere.
   */
  private static final String OWN =
      "(?<!\\w)(?:(?:aws_)?secret[_-](?:access[_-])?key|aws_session_token|account[_-]?key|azure_storage_key"
          + "|(?:azure_storage_)?(?:sas[_-]token|connection[_-]string)|SharedAccessSignature)";

  /** What other tools call theirs, among a URI's settings. */
  private static final String FOREIGN =
      "(?<=[?&])(?:sig|[\\w-]{0,40}(?:secret|password|signature|account-?key|(?:(?<=[?&])|access.|auth.|api.|security.|session.)token(?![\\w-]))[\\w-]{0,40})";

  /** What stands between a user's name and '@', unless it is a port or an image's tag. */
  private static final String PASSWORD =
      "(?<user>(?:\\w://|(?:s3a?|gs|az|abfss?|hdfs|https?):/)[^\\s/:@?]{1,200}:)(?![0-9]{1,5}[/?&])[^\\s@?]{1,300}(?=@(?!sha256:))";

  private static final String HIDDEN = "***";
  private static final Pattern SECRET =
      Pattern.compile("(?i)(?<name>(?:" + OWN + "|" + FOREIGN + ")=)[^\\s']+|" + PASSWORD);

  private Secrets() {}

  /** Returns whether the text holds a credential. */
  public static boolean areIn(String text) {
    return SECRET.matcher(text).find();
  }

  /** Returns the text with stars for each credential, and for the settings that follow it. */
  public static String hide(String text) {
    return SECRET.matcher(text).replaceAll("${name}${user}" + HIDDEN);
  }
}
