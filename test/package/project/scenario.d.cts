export function scenario(client: object): Promise<string>;
