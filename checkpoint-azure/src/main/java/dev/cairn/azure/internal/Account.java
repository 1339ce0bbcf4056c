package dev.cairn.azure.internal;

import com.azure.core.credential.AzureSasCredential;
import com.azure.identity.DefaultAzureCredentialBuilder;
import com.azure.storage.blob.BlobContainerClient;
import com.azure.storage.blob.BlobServiceClient;
import com.azure.storage.blob.BlobServiceClientBuilder;
import com.azure.storage.blob.BlobUrlParts;
import com.azure.storage.common.StorageSharedKeyCredential;
import dev.cairn.internal.shared.Settings;
import dev.cairn.spi.StoreUri;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Finds a container's account and credentials: in the URI, else in the environment, else by the
 * SDK's chain.
 */
final class Account {
  private static final String CONNECTION = "connection_string";
  private static final String NAME = "account";
  private static final String KEY = "account_key";
  private static final String SAS = "sas_token";
  private static final String ENDPOINT = "endpoint";

  private final StoreUri uri;
  private final String container;
  private final Map<String, String> given = new HashMap<>();

  Account(StoreUri uri) {
    this.uri = uri;
    String[] parts = uri.bucket().split("@", 2);
    container = parts[0];
    if (parts.length > 1) {
      given.put(NAME, parts[1].split("\\.", 2)[0]);
    }
    if (parts.length > 1 && parts[1].contains(".")) {
      given.put(ENDPOINT, "https://" + parts[1]);
    }
  }

  Map<String, Consumer<String>> settings() {
    return Map.of(
        CONNECTION,
        value -> given.put(CONNECTION, value.strip()),
        NAME,
        value -> given.put(NAME, value.strip()),
        KEY,
        value -> given.put(KEY, value.strip()),
        SAS,
        value -> given.put(SAS, value.strip()),
        ENDPOINT,
        value -> given.put(ENDPOINT, Settings.endpoint(value).toString()));
  }

  /** Returns the token that a copy's source needs too, or nothing. */
  String sasToken() { // A URI's settings are decoded, and Azure would read a bare plus as a space.
    return given.getOrDefault(SAS, "").replaceFirst("^\\?", "").replace("+", "%2B");
  }

  BlobContainerClient client(Supplier<BlobServiceClientBuilder> builders) {
    if (given.containsKey(CONNECTION)) {
      return fromConnectionString(builders.get(), given.get(CONNECTION))
          .orElseThrow(() -> refusal("The connection string is for another account"));
    }
    if (!given.containsKey(KEY) && !given.containsKey(SAS)) {
      Optional<BlobContainerClient> found =
          Settings.environment("AZURE_STORAGE_CONNECTION_STRING")
              .flatMap(text -> fromConnectionString(builders.get(), text));
      if (found.isPresent()) {
        return found.get();
      }
      readEnvironment();
    }
    Optional<String> name =
        Optional.ofNullable(given.get(NAME))
            .or(
                () ->
                    given.containsKey(ENDPOINT)
                        ? Optional.empty()
                        : Settings.environment("AZURE_STORAGE_ACCOUNT"));
    String endpoint =
        Optional.ofNullable(given.get(ENDPOINT))
            .or(() -> name.map(account -> "https://" + account + ".blob.core.windows.net"))
            .orElseThrow(
                () ->
                    refusal(
                        "No account is known. Write az://container@account/prefix, or set AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING"))
            .replace(".dfs.", ".blob.");
    String served = Objects.requireNonNullElse(BlobUrlParts.parse(endpoint).getAccountName(), "");
    // A custom domain names no account, but an emulator's path does.
    if (endpoint.matches("https?://(localhost|[0-9.]+)([:/].*)?")
        && (!served.matches("[a-z0-9]+") || !name.orElse(served).equals(served))) {
      throw refusal(
          "The endpoint must end in the account's name, as in http://127.0.0.1:10000/"
              + name.orElse("account"));
    }
    BlobServiceClientBuilder builder = builders.get().endpoint(endpoint);
    if (given.containsKey(KEY)) {
      builder.credential(
          new StorageSharedKeyCredential(
              name.orElseGet(() -> BlobUrlParts.parse(endpoint).getAccountName()),
              checked(given.get(KEY))));
    } else if (given.containsKey(SAS)) {
      builder.credential(new AzureSasCredential(sasToken()));
    } else if (endpoint.startsWith("https:")) {
      builder.credential(new DefaultAzureCredentialBuilder().build());
    } else {
      throw refusal("Over plain HTTP, a key, a SAS token or a connection string is needed");
    }
    return builder.buildClient().getBlobContainerClient(container);
  }

  /** The variables' secrets are for the account that they name, if they name one. */
  private void readEnvironment() {
    Optional<String> owner = Settings.environment("AZURE_STORAGE_ACCOUNT");
    if (owner.isEmpty() || mayBe(owner.get())) {
      Settings.environment("AZURE_STORAGE_KEY").ifPresent(key -> given.put(KEY, key.strip()));
      Settings.environment("AZURE_STORAGE_SAS_TOKEN")
          .ifPresent(token -> given.put(SAS, token.strip()));
    }
  }

  /** Returns false if the URI names another account. */
  private boolean mayBe(String account) {
    String named =
        given.containsKey(NAME) || !given.containsKey(ENDPOINT)
            ? given.get(NAME)
            : BlobUrlParts.parse(given.get(ENDPOINT)).getAccountName();
    return named == null || named.equals(account);
  }

  private String checked(String key) {
    if (!key.matches("[A-Za-z0-9+/]+={0,2}")) {
      throw refusal("The account's key is not in Base64");
    }
    return key;
  }

  /** Returns nothing if the string is for another account than the URI names. */
  private Optional<BlobContainerClient> fromConnectionString(
      BlobServiceClientBuilder builder, String text) {
    BlobServiceClient client;
    try {
      client = builder.connectionString(text.strip()).buildClient();
    } catch (RuntimeException e) {
      // Its message may repeat the string.
      throw refusal("The connection string is not valid");
    }
    if (!mayBe(client.getAccountName())) {
      return Optional.empty();
    }
    Matcher token =
        Pattern.compile("(?i)(?:^|;)\\s*SharedAccessSignature=([^;]+)").matcher(text.strip());
    if (token.find()) {
      given.put(SAS, token.group(1));
    }
    return Optional.of(client.getBlobContainerClient(container));
  }

  private IllegalArgumentException refusal(String reason) {
    return new IllegalArgumentException("Cannot open " + uri + ": " + reason);
  }
}
